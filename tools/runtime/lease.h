// A container's lease. Only the daemon grants one; ending it needs no daemon.
#pragma once

#include <functional>

#include "proxy/broker/broker.h"
#include "tools/runtime/host.h"

namespace devgate::runtime {

Result<ipc::SandboxDir> take_lease(const std::string& socket,
                                   const broker::SandboxRequest& request);

// Takes the lease in a watcher process, which outlives this one whatever it executes and however it
// ends. The watcher calls `afterwards` once this process has exited.
Result<ipc::SandboxDir> take_watched_lease(
    const std::string& socket, const broker::SandboxRequest& request,
    const std::function<void(const ipc::SandboxDir&)>& afterwards);

// Ends the sandbox, if it is still there, and waits until it has gone.
void end_lease(const ipc::SandboxDir& dir);

// Adds what only the lease tells: its devices' nodes, and where this daemon keeps its state.
Result<Host> with_lease(Host host, const ipc::SandboxDir& dir);

}  // namespace devgate::runtime
