// What `devgate run` says of refusals once its command has ended.
#pragma once

#include <string>

#include "policy/base/result.h"
#include "proxy/ipc/counters.h"
#include "proxy/ipc/spec.h"
#include "tools/common/run_options.h"

namespace devgate::cli {

// Gives whole lines, or nothing if no request was refused or unrecorded.
std::string exit_summary(const ipc::Counters& counters, const ipc::SandboxRecord& sandbox,
                         const common::RunOptions& options);

}  // namespace devgate::cli
