// What `devgate run` passes on from where it was started: paths, and environment variables.
#pragma once

#include "proxy/launch/options.h"
#include "tools/cli/run.h"

namespace devgate {

// Warns if the sandbox will not see the command that $PATH finds on the host.
Result<LaunchOptions> launch_options_for(const RunOptions& options);

}  // namespace devgate
