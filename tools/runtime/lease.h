// A container's lease. Only the daemon grants one; ending it needs no daemon.
#pragma once

#include <functional>

#include "proxy/broker/broker.h"
#include "tools/runtime/host.h"

namespace devgate::runtime {

Result<SandboxFolder> take_lease(const std::string& socket, const SandboxRequest& request);

// Takes the lease in a watcher process, which outlives this one whatever it executes and however it
// ends. The watcher calls `afterwards` once this process has exited.
Result<SandboxFolder> take_minded_lease(
    const std::string& socket, const SandboxRequest& request,
    const std::function<void(const SandboxFolder&)>& afterwards);

// Ends the sandbox, if it is still there, and waits until it has gone.
void end_lease(const SandboxFolder& folder);

// Adds what only the lease tells: its devices' nodes, and where this daemon keeps its state.
Result<Host> with_lease(Host host, const SandboxFolder& folder);

}  // namespace devgate::runtime
