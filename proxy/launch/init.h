// The first process of a `devgate run` sandbox.
#pragma once

#include <string>
#include <vector>

#include "policy/base/result.h"

namespace devgate::launch {

// The exit code for devgate's own failures.
inline constexpr int kOwnFailure = 125;

// The launcher sends these to init. The first one starts the command, whatever it holds.
struct SignalMessage {
  int number = 0;
  int whole_group = 0;
};

struct InitDescriptors {
  int channel = -1;
  int filter = -1;
  int environment = -1;  // the command's variables, each of which ends in a NUL
};

// Installs the filter, sends its listener over the channel, and runs the command. Gives the
// command's exit code.
Result<int> run_init(InitDescriptors own, const std::vector<std::string>& command);

}  // namespace devgate::launch
