// Every message that may quote untrusted text goes to standard error through this.
#pragma once

#include <unistd.h>

#include <string_view>
#include <tuple>

#include "policy/text.h"
#include "proxy/os/files.h"

namespace devgate {

// Prints exactly one line of printable characters, whatever `line` holds.
inline void print_error(std::string_view line) {
  std::ignore = write_all(STDERR_FILENO, inert(line) + "\n");
}

}  // namespace devgate
