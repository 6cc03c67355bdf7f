// Ties a sandbox that a broker has made ready to a container that another program starts.
#pragma once

#include <sys/types.h>

#include "proxy/ipc/container_paths.h"
#include "proxy/ipc/sandbox_dir.h"

namespace devgate::launch {

// `init` is the first process of the container's pid namespace, as numbered in ours. From now on
// the sandbox ends when init does, init is killed if the sandbox ends first, and devgate-enter
// works in the container. Call this once, within a minute of making a sandbox for a container.
Result<> attach_container(const ipc::SandboxDir& dir, pid_t init);

// Ties an API-only sandbox to `init`, which may be any process. When that exits, the sandbox ends
// and the result hangs up. devgate-enter is refused, and nothing is traced or killed.
Result<os::UniqueFd> watch_container(const ipc::SandboxDir& dir, pid_t init);

}  // namespace devgate::launch
