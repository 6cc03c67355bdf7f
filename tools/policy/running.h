// The running sandbox that a command line names.
#pragma once

#include <string>

#include "proxy/broker/folder.h"
#include "tools/command/command.h"

namespace devgate {

// By its id, or by the start of its container's.
Result<SandboxFolder> find_sandbox(const std::string& name, bool no_daemon);

Option sandbox_operand();
Option wait_option();

// The stream of the trace of that sandbox. Ctrl-C ends a wait for it.
Result<UniqueFd> attach_to(const Arguments& arguments);

// Readable once the command is to end, as after Ctrl-C.
Result<UniqueFd> catch_stop();

}  // namespace devgate
