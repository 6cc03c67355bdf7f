// What a worker gives up before it reads a byte from its sandbox, and a hand-over before it
// touches its device.
#pragma once

#include <span>

#include "policy/policy.h"
#include "proxy/os/filter.h"
#include "proxy/worker/spec.h"

namespace devgate {

// Drops from root to a private uid, in a root directory that holds only the granted nodes.
Result<> enter_jail(const SandboxRecord& sandbox, uint64_t pinned_bytes,
                    std::initializer_list<int> capabilities);

// The worker's filter. It passes only the driver ioctls that the policies can allow.
Filter worker_filter(std::span<const Policy* const> policies);

// An executor's filter. It passes those of the profiles with executors, which the worker's omits.
Filter executor_filter(std::span<const Policy* const> policies);

// A hand-over's filter. It passes the ioctls of the profile's hand-over steps.
Filter hand_over_filter(const Profile& profile);

}  // namespace devgate
