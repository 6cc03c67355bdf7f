#pragma once

#include "policy/base/result.h"
#include "tools/common/run_options.h"

namespace devgate::cli {

// Runs a command that starts a sandbox of its own, unconfined, with a link to a gate's socket at
// `socket`. The lease lasts as long as that command. Gives its exit code.
Result<int> lend(const common::RunOptions& options, const std::string& socket);

}  // namespace devgate::cli
