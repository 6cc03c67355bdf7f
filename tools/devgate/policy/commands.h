// The commands of `devgate policy`. Each has a file of its name.
#pragma once

#include "tools/common/command.h"

namespace devgate::cli {

common::Command check_command();
common::Command show_command();
common::Command explain_command();
common::Command diff_command();
common::Command record_command();
common::Command replay_command();
common::Command shadow_command();
common::Command learn_command();

inline std::vector<common::Command> policy_commands() {
  return {check_command(),  show_command(),   explain_command(), diff_command(),
          record_command(), replay_command(), shadow_command(),  learn_command()};
}

}  // namespace devgate::cli
