// What a worker gives up before it reads a byte from its sandbox, and a hand-over before it
// touches its device.
#pragma once

#include <span>

#include "policy/rules/policy.h"
#include "proxy/ipc/spec.h"
#include "proxy/os/filter.h"

namespace devgate::jail {

// Drops from root to a private uid, in a root directory that holds only the granted nodes.
Result<> enter_jail(const ipc::SandboxRecord& sandbox, uint64_t pinned_bytes,
                    std::initializer_list<int> capabilities);

// The worker's filter. It passes only the driver ioctls that the policies can allow.
os::Filter worker_filter(std::span<const policy::Policy* const> policies);

// An executor's filter. It passes those of the profiles with executors, which the worker's omits.
os::Filter executor_filter(std::span<const policy::Policy* const> policies);

// A hand-over's filter. It passes the ioctls of the profile's hand-over steps.
os::Filter hand_over_filter(const policy::Profile& profile);

}  // namespace devgate::jail
