#include "policy/base/document.h"

#include <fmt/format.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "policy/base/spelling.h"

namespace devgate {
std::string Value::place() const { return fmt::format("{}:{}:{}", *file_, line_, column_); }

tl::unexpected<Error> Value::fault(std::string_view cause) const {
  return fail(fmt::format("{}: {}{}{}", place(), key_, key_.empty() ? "" : ": ", cause));
}

tl::unexpected<Error> Value::unknown(std::string_view what, std::string_view given,
                                     std::span<const std::string_view> known) const {
  const std::string_view nearest = nearest_name(given, known);
  return tl::unexpected(
      Error{fmt::format("{}: unknown {} '{}' (known: {})", place(), what, given,
                        known.empty() ? "none" : fmt::to_string(fmt::join(known, ", "))),
            nearest.empty() ? "" : fmt::format("did you mean '{}'?", nearest)});
}

Result<uint64_t> Value::number() const {
  if (type_ == Type::kInteger && integer_ >= 0) return static_cast<uint64_t>(integer_);
  if (type_ != Type::kText) return fault("expected a whole number, zero or above");
  // TOML's integers stop at 2^63 and have no units, so a number may also be written as text.
  if (const auto quantity = parse_quantity(text_)) return *quantity;
  return fault(fmt::format(
      "'{}' is not a 64-bit number; sizes take the units KiB, MiB, GiB and TiB", text_));
}

Result<uint64_t> Value::number_up_to(uint64_t limit) const {
  const uint64_t given = TRY(number());
  if (given > limit) return fault(fmt::format("{} is above the limit of {}", given, limit));
  return given;
}

Result<std::string_view> Value::text() const {
  if (type_ != Type::kText || text_.empty()) return fault("expected some text in quotes");
  return text_;
}

Result<int> Value::errno_name() const {
  const std::string_view given = TRY(text());
  for (int number = 1; number <= EHWPOISON; ++number) {
    const char* name = strerrorname_np(number);
    if (name == nullptr || given != name) continue;
    if (number == EAGAIN || number == EINTR || number == ERESTART) {
      return fault(fmt::format("programs retry {} for ever; choose another errno", given));
    }
    return number;
  }
  return fault(fmt::format("'{}' is not the name of an errno", given));
}

Result<std::span<const Value>> Value::items() const {
  if (type_ != Type::kArray) return fault("expected a list");
  return children_;
}

Result<std::span<const Value>> Value::entries() const {
  if (type_ != Type::kTable) return fault("expected a table");
  return children_;
}

Result<std::vector<uint64_t>> Value::numbers() const {
  std::vector<uint64_t> all;
  for (const Value& item : TRY(items())) all.push_back(TRY(item.number()));
  return all;
}

Result<std::vector<std::string>> Value::texts() const {
  std::vector<std::string> all;
  for (const Value& item : TRY(items())) all.emplace_back(TRY(item.text()));
  return all;
}

const Value* Value::find(std::string_view key) const {
  if (type_ != Type::kTable) return nullptr;
  const auto found = std::ranges::find(children_, key, &Value::key_);
  return found == children_.end() ? nullptr : &*found;
}

Result<const Value*> Value::at(std::string_view key) const {
  TRY(entries());
  if (const Value* found = find(key)) return found;
  auto missing = fault(fmt::format("'{}' is missing", key));
  for (const Value& other : children_) {
    if (nearest_name(other.key_, {&key, 1}).empty()) continue;
    missing.value().suggestion =
        fmt::format("did you mean '{}' for '{}', on line {}?", key, other.key_, other.line_);
  }
  return missing;
}

Result<std::span<const Value>> Value::entries_of(std::string_view key) const {
  const Value* table = find(key);
  if (table == nullptr) return std::span<const Value>{};
  return table->entries();
}

Result<bool> Value::flag(std::string_view key) const {
  const Value* found = find(key);
  if (found == nullptr) return false;
  if (found->type_ != Type::kBoolean) return found->fault("expected true or false");
  return found->integer_ != 0;
}

Result<> Value::only_keys(std::initializer_list<std::string_view> known) const {
  for (const Value& entry : TRY(entries())) {
    if (std::ranges::find(known, entry.key_) == known.end()) {
      return entry.unknown("key", entry.key_, {known.begin(), known.size()});
    }
  }
  return {};
}

void Value::erase(std::string_view key) {
  std::erase_if(children_, [&](const Value& child) { return child.key_ == key; });
}

void Value::inherit(const Value& base, int depth) {
  if (depth == 0 || type_ != Type::kTable || base.type_ != Type::kTable) return;
  for (const Value& inherited : base.children_) {
    const auto own = std::ranges::lower_bound(children_, inherited.key_, {}, &Value::key_);
    if (own != children_.end() && own->key_ == inherited.key_) {
      own->inherit(inherited, depth - 1);
    } else {
      children_.insert(own, inherited);
    }
  }
}

}  // namespace devgate
