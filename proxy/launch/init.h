// The first process of a `devgate run` sandbox. Without it, bubblewrap's own would be there,
// outside the filter and open to ptrace.
#pragma once

#include <string>
#include <vector>

#include "policy/result.h"

namespace devgate {

// The exit code for devgate's own failures.
inline constexpr int kOwnFailure = 125;

// From the launcher to init. The first message, whatever it holds, starts the command.
struct SignalOrder {
  int number = 0;
  int whole_group = 0;
};

// Installs the filter in `filter_file`, sends its listener over `channel`, and runs the command.
// Gives the command's exit code.
Result<int> run_init(int channel, int filter_file, const std::vector<std::string>& command);

}  // namespace devgate
