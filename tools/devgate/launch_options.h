// What `devgate run` passes on from where it was started: paths, and environment variables.
#pragma once

#include "policy/base/result.h"
#include "proxy/launch/options.h"
#include "tools/common/run_options.h"

namespace devgate::cli {

// Warns if the sandbox will not see the command that $PATH finds on the host.
Result<launch::LaunchOptions> launch_options_for(const common::RunOptions& options);

}  // namespace devgate::cli
