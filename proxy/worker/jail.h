// What a worker gives up before it reads a byte from its sandbox.
#pragma once

#include <span>

#include "policy/policy.h"
#include "proxy/os/filter.h"
#include "proxy/worker/spec.h"

namespace devgate {

// From root to a uid of its own, in a root folder that holds the granted nodes and nothing else.
Result<> enter_jail(const SandboxRecord& sandbox, uint64_t pinned_bytes);

// Of the drivers' ioctls, it passes those that the policies can allow.
Filter worker_filter(std::span<const Policy* const> policies);

}  // namespace devgate
