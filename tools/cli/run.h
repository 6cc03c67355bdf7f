#pragma once

#include "policy/result.h"
#include "tools/cli/run_options.h"

namespace devgate {

// Gives the command's exit code.
Result<int> run(const RunOptions& options);

}  // namespace devgate
