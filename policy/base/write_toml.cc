// Formats parsed values as TOML.
#include <fmt/core.h>

#include "policy/base/document.h"

namespace devgate {
namespace {

std::string toml_key(std::string_view key) {
  constexpr std::string_view kBare =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-";
  const bool bare = !key.empty() && key.find_first_not_of(kBare) == std::string_view::npos;
  return bare ? std::string(key) : toml_text(key);
}

}  // namespace

std::string toml_text(std::string_view text) {
  std::string quoted = "\"";
  for (const char letter : text) {
    if (letter == '"' || letter == '\\') quoted += '\\';
    const bool control = (letter >= 0 && letter < ' ') || letter == '\x7f';
    quoted += control ? fmt::format("\\u{:04x}", int{letter}) : std::string(1, letter);
  }
  return quoted + '"';
}

std::string Value::as_toml() const {
  constexpr int64_t kFirstInHex = 256;
  if (type_ == Type::kText) return toml_text(text_);
  if (type_ == Type::kBoolean) return integer_ != 0 ? "true" : "false";
  if (type_ != Type::kArray && type_ != Type::kTable) {
    return integer_ < kFirstInHex ? std::to_string(integer_) : fmt::format("{:#x}", integer_);
  }
  std::string text;
  for (const Value& child : children_) {
    if (!text.empty()) text += ", ";
    if (type_ == Type::kTable) text += toml_key(child.key_) + " = ";
    text += child.as_toml();
  }
  return type_ == Type::kTable ? "{ " + text + " }" : "[" + text + "]";
}

}  // namespace devgate
