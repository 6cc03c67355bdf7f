// This is the only file that includes toml++.
#include <fmt/core.h>
#include <toml++/toml.h>

#include "policy/base/document.h"
#include "policy/base/toml_scan.h"

namespace devgate {

struct TomlConverter {
  std::shared_ptr<const std::string> file;

  Result<Value> convert(const toml::node& node, std::string_view key, int depth) const {
    Value value;
    value.file_ = file;
    value.line_ = node.source().begin.line;
    value.column_ = node.source().begin.column;
    value.key_ = key;
    if (depth > kMaxNesting) return value.fault("nested too deeply");
    if (const auto* table = node.as_table()) {
      value.type_ = Value::Type::kTable;
      for (const auto& [name, child] : *table) {
        value.children_.push_back(TRY(convert(child, name.str(), depth + 1)));
      }
    } else if (const auto* array = node.as_array()) {
      value.type_ = Value::Type::kArray;
      for (const auto& child : *array) {
        value.children_.push_back(TRY(convert(child, key, depth + 1)));
      }
    } else if (const auto* text = node.as_string()) {
      value.type_ = Value::Type::kText;
      value.text_ = text->get();
    } else if (const auto* integer = node.as_integer()) {
      value.type_ = Value::Type::kInteger;
      value.integer_ = integer->get();
    } else if (const auto* boolean = node.as_boolean()) {
      value.type_ = Value::Type::kBoolean;
      value.integer_ = boolean->get() ? 1 : 0;
    }
    return value;
  }
};

Result<Value> Value::parse(const Source& source) {
  if (source.text.size() > kMaxSourceBytes) {
    return fail(fmt::format("{}: larger than {} bytes", source.name, kMaxSourceBytes));
  }
  const std::string text = TRY(scan_toml(source));
  toml::table table;
  try {
    table = toml::parse(text);
  } catch (const toml::parse_error& error) {
    const auto& begin = error.source().begin;
    return fail(
        fmt::format("{}:{}:{}: {}", source.name, begin.line, begin.column, error.description()));
  }
  const TomlConverter converter{std::make_shared<const std::string>(source.name)};
  Value root = TRY(converter.convert(table, "", 0));
  const Value* version = root.find("version");
  if (version == nullptr) return root.fault("the file must start with `version = 1`");
  if (TRY(version->number()) != 1) return version->fault("this release reads version 1 only");
  return root;
}

}  // namespace devgate
