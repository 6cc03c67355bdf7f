// The running sandbox that a command line names.
#pragma once

#include <string>

#include "proxy/ipc/sandbox_dir.h"
#include "tools/common/command.h"

namespace devgate::cli {

// `name` is a sandbox's or a container's id, or the start of one.
Result<ipc::SandboxDir> find_sandbox(const std::string& name, bool no_daemon);

common::Option sandbox_operand();
common::Option wait_option();

// Gives the trace stream of the sandbox that the arguments name. Ctrl-C ends a wait for it.
Result<os::UniqueFd> attach_to(const common::Arguments& arguments);

// Gives a descriptor that becomes readable when the command should end, as after Ctrl-C.
Result<os::UniqueFd> catch_stop();

}  // namespace devgate::cli
