// The running sandbox that a command line names.
#pragma once

#include <string>

#include "proxy/broker/folder.h"
#include "tools/command/command.h"

namespace devgate {

// `name` is a sandbox's or a container's id, or the start of one.
Result<SandboxFolder> find_sandbox(const std::string& name, bool no_daemon);

Option sandbox_operand();
Option wait_option();

// Gives the trace stream of the sandbox that the arguments name. Ctrl-C ends a wait for it.
Result<UniqueFd> attach_to(const Arguments& arguments);

// Gives a descriptor that becomes readable when the command should end, as after Ctrl-C.
Result<UniqueFd> catch_stop();

}  // namespace devgate
