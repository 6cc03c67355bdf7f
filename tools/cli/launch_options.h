// What `devgate run` passes on from where it was started: paths, and environment variables.
#pragma once

#include "proxy/launch/options.h"
#include "tools/cli/run.h"

namespace devgate {

// It warns if the command that $PATH finds here is not one that the sandbox will see.
Result<LaunchOptions> launch_options_for(const RunOptions& options);

}  // namespace devgate
