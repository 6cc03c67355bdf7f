// What `run` and `lend` share: a lease for as long as one command takes.
#pragma once

#include <functional>

#include "proxy/broker/broker.h"
#include "tools/cli/run.h"

namespace devgate {

Result<SandboxRequest> request_for(const RunOptions& options);

// `use` fails, or returns once the sandbox has ended. Its devices are then handed over.
Result<int> with_sandbox(const SandboxRequest& request,
                         const std::function<Result<int>(const SandboxState&)>& use);

}  // namespace devgate
