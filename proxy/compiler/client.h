// How a broker has a tenant's policy compiled. Each call starts an unprivileged devgate-compile,
// and trusts its reply no more than it trusts the tenant.
#pragma once

#include "proxy/compiler/summary.h"
#include "proxy/os/backoff.h"

namespace devgate::compiler {

// A tenant can run only a few compilers at once. Its other requests wait in its queue.
struct Queue {
  std::string tenant;  // empty for a reload, which no tenant can hold up
  os::Cancelled cancelled;
};

// Fails unless `requested` only narrows `own`, the tenant's sources, from which `compiled` was
// made. Gives the policy that decode_lease_settings writes.
Result<Source> check(const std::string& tenant, const policy::Sources& own,
                     const policy::Catalog& compiled, const std::vector<Source>& requested,
                     const Queue& queue);

// These run the functions of summary.h in a compiler process.
Result<PolicySummary> summarize_start(const policy::Sources& sources,
                                      const std::vector<std::string>& profiles, const Queue& queue);
Result<PolicySummary> summarize_reload(const policy::Sources& first, const policy::Sources& wanted,
                                       const ReloadedSandbox& sandbox);

// Parses a compiler's summary, and refuses text that is not safe to print.
Result<PolicySummary> read_summary(const std::string& answer);

}  // namespace devgate::compiler
