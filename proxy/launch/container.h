// Ties a sandbox that a broker has made ready to a container that another program starts.
#pragma once

#include <sys/types.h>

#include "proxy/broker/folder.h"
#include "proxy/launch/container_paths.h"

namespace devgate {

// `init` is the first process of the container's own pid namespace, as numbered in ours. From now
// on the sandbox ends when init does, init is killed if the sandbox ends first, and devgate-enter
// works in the container. For a sandbox that was made for a container, once, within a minute.
Result<> attach_container(const SandboxFolder& folder, pid_t init);

// In its place, for a container that uses only the API. The sandbox ends when `init` does, which
// may be any process. devgate-enter is refused, and nothing is traced or killed.
Result<> watch_container(const SandboxFolder& folder, pid_t init);

}  // namespace devgate
