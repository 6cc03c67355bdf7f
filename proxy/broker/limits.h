// The kernel's limits on a worker, which follow from its policies' quotas.
#pragma once

#include <span>

#include "policy/catalog.h"
#include "proxy/worker/spec.h"

namespace devgate {

uint64_t memory_limit(std::span<const Policy* const> policies);

// Makes room in a running sandbox for the quotas of `catalog`, which holds its profiles alone. It
// lowers nothing, since what is pinned stays so.
Result<> raise_limits(const SandboxRecord& sandbox, const Catalog& catalog);

}  // namespace devgate
