// Every message that may quote untrusted text goes to standard error through this.
#pragma once

#include <unistd.h>

#include <string_view>
#include <tuple>

#include "policy/base/text.h"
#include "proxy/os/files.h"

namespace devgate::os {

// Prints exactly one line of printable characters, whatever `line` holds.
inline void print_error(std::string_view line) {
  std::ignore = write_all(STDERR_FILENO, printable(line) + "\n");
}

}  // namespace devgate::os
