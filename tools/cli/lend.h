#pragma once

#include "policy/result.h"
#include "tools/cli/run_options.h"

namespace devgate {

// Runs a command that starts a sandbox of its own, unconfined, with a link to a gate's socket at
// `socket`. The lease lasts as long as that command. Gives its exit code.
Result<int> lend(const RunOptions& options, const std::string& socket);

}  // namespace devgate
