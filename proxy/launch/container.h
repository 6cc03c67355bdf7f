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

// For any sandbox that uses only the API. It ends when `init` does, which may be any process, and
// the result then hangs up. devgate-enter is refused, and nothing is traced or killed.
Result<UniqueFd> watch_container(const SandboxFolder& folder, pid_t init);

}  // namespace devgate
