// The kernel's limits on a worker, which follow from its policies' quotas.
#pragma once

#include <span>

#include "policy/catalog.h"
#include "proxy/worker/spec.h"

namespace devgate {

uint64_t memory_limit(std::span<const Policy* const> policies);

// Raises a running sandbox's limits to the quotas of `catalog`, which holds only the sandbox's
// profiles. No limit is lowered, since pinned memory stays pinned.
Result<> raise_limits(const SandboxRecord& sandbox, const Catalog& catalog);

}  // namespace devgate
