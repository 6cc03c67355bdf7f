#pragma once

#include <fmt/format.h>

#include <string>

#include "policy/base/text.h"

namespace devgate::common {

// Formats one line of printable characters, with its newline.
template <class... Values>
std::string format_line(fmt::format_string<Values...> format, Values&&... values) {
  return printable(fmt::format(format, std::forward<Values>(values)...)) + "\n";
}

}  // namespace devgate::common
