#pragma once

#include <span>

#include "proxy/broker/folder.h"

namespace devgate {

// Starts a sandbox's worker and supervisor, and returns once both are confined and ready. The
// supervisor holds `locks` until the sandbox is gone.
Result<> start_processes(const SandboxFolder& folder, const WorkerSpec& spec, int audit_log,
                         std::span<const int> locks, bool will_attach);

}  // namespace devgate
