#pragma once

#include <span>

#include "proxy/broker/folder.h"

namespace devgate {

// Starts a sandbox's worker and escort, and returns once both are confined and ready.
// The escort keeps `locks` until the sandbox is gone.
Result<> start_processes(const SandboxFolder& folder, const WorkerSpec& spec, int audit_log,
                         std::span<const int> locks, bool will_attach);

}  // namespace devgate
