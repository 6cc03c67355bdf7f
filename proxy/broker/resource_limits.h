// The kernel's limits on a worker, which follow from its policies' quotas.
#pragma once

#include <span>

#include "policy/rules/catalog.h"
#include "proxy/ipc/spec.h"

namespace devgate::broker {

// `policies` has one entry for each device.
uint64_t memory_limit(std::span<const policy::Policy* const> policies);

// Raises a running sandbox's limits to the quotas of `catalog`, which holds only the sandbox's
// profiles. No limit is lowered, since pinned memory stays pinned.
Result<> raise_limits(const ipc::SandboxRecord& sandbox, const policy::Catalog& catalog);

}  // namespace devgate::broker
