// The commands of `devgate policy`. Each has a file of its name.
#pragma once

#include "tools/command/command.h"

namespace devgate {

Command check_command();
Command show_command();
Command explain_command();
Command diff_command();
Command record_command();
Command replay_command();
Command shadow_command();
Command learn_command();

inline std::vector<Command> policy_commands() {
  return {check_command(),  show_command(),   explain_command(), diff_command(),
          record_command(), replay_command(), shadow_command(),  learn_command()};
}

}  // namespace devgate
