// What a worker gives up before it reads a byte from its sandbox, and a hand-over before it
// touches its device.
#pragma once

#include <span>

#include "policy/policy.h"
#include "proxy/os/filter.h"
#include "proxy/worker/spec.h"

namespace devgate {

// From root to a uid of its own, in a root folder that holds the granted nodes and nothing else.
Result<> enter_jail(const SandboxRecord& sandbox, uint64_t pinned_bytes,
                    std::initializer_list<int> capabilities);

// Of the drivers' ioctls, it passes those that the policies can allow.
Filter worker_filter(std::span<const Policy* const> policies);

// The same, for the profiles that ask for executors, whose ioctls the worker's does not pass.
Filter executor_filter(std::span<const Policy* const> policies);

// It passes the ioctls of the profile's hand-over steps.
Filter hand_over_filter(const Profile& profile);

}  // namespace devgate
