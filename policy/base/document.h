// A parsed TOML file in which every value keeps its position, so that an error can name it.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "policy/base/result.h"

namespace devgate {

struct Source {
  std::string name;
  std::string text;
  bool shipped = false;
};

inline constexpr size_t kMaxSourceBytes = size_t{4} << 20;

class Value {
 public:
  template <class T>
  using Choices = std::initializer_list<std::pair<std::string_view, T>>;

  // Parses `source`, and checks that it declares `version = 1`.
  static Result<Value> parse(const Source& source);

  const std::string& key() const { return key_; }
  const std::string& file() const { return *file_; }
  uint32_t line() const { return line_; }
  uint32_t column() const { return column_; }
  std::string place() const;  // file:line:column
  tl::unexpected<Error> fault(std::string_view cause) const;

  Result<uint64_t> number() const;  // 4096, 0x1000, "4 KiB"
  Result<uint64_t> number_up_to(uint64_t limit) const;
  Result<std::string_view> text() const;
  Result<int> errno_name() const;
  Result<std::span<const Value>> items() const;    // of an array
  Result<std::span<const Value>> entries() const;  // of a table, sorted by key
  Result<std::vector<uint64_t>> numbers() const;
  Result<std::vector<std::string>> texts() const;

  template <class T>
  Result<T> one_of(Choices<T> choices) const {
    const std::string_view given = TRY(text());
    std::vector<std::string_view> names;
    for (const auto& [name, choice] : choices) {
      if (name == given) return choice;
      names.push_back(name);
    }
    return unknown("value", given, names);
  }

  // Table look-ups. An absent optional key reads as empty or false.
  const Value* find(std::string_view key) const;
  Result<const Value*> at(std::string_view key) const;
  Result<std::span<const Value>> entries_of(std::string_view key) const;
  Result<bool> flag(std::string_view key) const;
  Result<> only_keys(std::initializer_list<std::string_view> known) const;

  // Formats the value on one line, as it would follow "key = ".
  std::string as_toml() const;

  void erase(std::string_view key);

  // Takes from `base` each entry that this table lacks, down to `depth` levels.
  void inherit(const Value& base, int depth);

  tl::unexpected<Error> unknown(std::string_view what, std::string_view given,
                                std::span<const std::string_view> known) const;

 private:
  friend struct TomlConverter;
  enum class Type : uint8_t { kTable, kArray, kText, kInteger, kBoolean, kOther };

  Type type_ = Type::kOther;
  std::shared_ptr<const std::string> file_;
  uint32_t line_ = 0;
  uint32_t column_ = 0;
  std::string key_;  // an array's items carry the array's key
  std::string text_;
  int64_t integer_ = 0;
  std::vector<Value> children_;
};

// Quotes `text` as a TOML string, and escapes unprintable characters.
std::string toml_text(std::string_view text);

// The position of the element of `named` whose name `value` gives.
template <class Named>
Result<size_t> index_by_name(const Value& value, std::string_view what, const Named& named) {
  const std::string_view given = TRY(value.text());
  std::vector<std::string_view> names;
  for (const auto& element : named) {
    if (element.name == given) return names.size();
    names.push_back(element.name);
  }
  return value.unknown(what, given, names);
}

}  // namespace devgate
