#pragma once

#include <span>

#include "proxy/ipc/sandbox_dir.h"

namespace devgate::broker {

// Starts a sandbox's worker and supervisor, and returns once both are confined and ready. The
// supervisor holds `locks` until the sandbox is gone.
Result<> start_processes(const ipc::SandboxDir& dir, const ipc::WorkerSpec& spec, int audit_log,
                         std::span<const int> locks, bool will_attach);

}  // namespace devgate::broker
