// Numbers in text.
#pragma once

#include <charconv>
#include <optional>
#include <string_view>

namespace devgate {

// Returns nothing unless all of `text` is one number that fits in Number.
template <class Number>
std::optional<Number> whole_number(std::string_view text, int base = 10) {
  Number number = 0;
  const auto [rest, error] = std::from_chars(text.begin(), text.end(), number, base);
  if (error != std::errc{} || rest != text.end()) return std::nullopt;
  return number;
}

// Ignores whatever follows the digits.
template <class Number>
std::optional<Number> leading_number(std::string_view text, int base = 10) {
  Number number = 0;
  if (std::from_chars(text.begin(), text.end(), number, base).ec != std::errc{}) return {};
  return number;
}

}  // namespace devgate
