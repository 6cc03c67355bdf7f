// What `run`, `lend` and `selftest` share: a lease for as long as one command takes.
#pragma once

#include <functional>

#include "policy/base/result.h"
#include "tools/common/admin.h"
#include "tools/common/run_options.h"

namespace devgate::common {

Result<broker::SandboxRequest> request_for(const RunOptions& options);

// Shows progress on standard error, if the lease has to wait.
Result<broker::SandboxState> create_sandbox(Admin& admin, const broker::SandboxRequest& request);

// This works for a tenant's user too. The sandbox may have ended already.
void end_sandbox(const ipc::SandboxDir& dir);

// `use` fails, or returns once the sandbox has ended. Its devices are then handed over.
Result<int> with_sandbox(const broker::SandboxRequest& request, bool no_daemon,
                         const std::function<Result<int>(const broker::SandboxState&)>& use);

}  // namespace devgate::common
