#pragma once

#include "policy/base/result.h"
#include "tools/common/run_options.h"

namespace devgate::cli {

// Gives the command's exit code.
Result<int> run(const common::RunOptions& options);

}  // namespace devgate::cli
