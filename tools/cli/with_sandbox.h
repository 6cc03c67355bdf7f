// What `run`, `lend` and `selftest` share: a lease for as long as one command takes.
#pragma once

#include <functional>

#include "tools/cli/admin.h"
#include "tools/cli/run.h"

namespace devgate {

Result<SandboxRequest> request_for(const RunOptions& options);

// Shows progress on standard error, if the lease has to wait.
Result<SandboxState> create_sandbox(Admin& admin, const SandboxRequest& request);

// This works for a tenant's user too. The sandbox may have ended already.
void end_sandbox(const SandboxFolder& folder);

// `use` fails, or returns once the sandbox has ended. Its devices are then handed over.
Result<int> with_sandbox(const SandboxRequest& request, bool no_daemon,
                         const std::function<Result<int>(const SandboxState&)>& use);

}  // namespace devgate
