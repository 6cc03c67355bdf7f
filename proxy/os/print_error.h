// The way to standard error for every message that may quote others' text.
#pragma once

#include <unistd.h>

#include <string_view>
#include <tuple>

#include "policy/text.h"
#include "proxy/os/files.h"

namespace devgate {

// Prints one inert line, whatever `line` holds.
inline void print_error(std::string_view line) {
  std::ignore = write_all(STDERR_FILENO, inert(line) + "\n");
}

}  // namespace devgate
