// A container's lease. Only the daemon grants one; ending it needs no daemon.
#pragma once

#include <functional>

#include "proxy/broker/broker.h"
#include "tools/runtime/host.h"

namespace devgate::runtime {

Result<SandboxFolder> take_lease(const std::string& socket, const SandboxRequest& request);

// The same, through a minder: a process that outlives this one, whatever this becomes and however
// it ends. The minder then calls `afterwards`.
Result<SandboxFolder> take_minded_lease(
    const std::string& socket, const SandboxRequest& request,
    const std::function<void(const SandboxFolder&)>& afterwards);

// Waits until the sandbox has gone. It may have already.
void end_lease(const SandboxFolder& folder);

// Adds what only the lease tells: its devices' nodes, and where this daemon keeps its state.
Result<Host> with_lease(Host host, const SandboxFolder& folder);

}  // namespace devgate::runtime
