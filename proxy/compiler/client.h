// How a broker has a tenant's policy compiled. Each call starts an unprivileged devgate-compile,
// and trusts its reply no more than it trusts the tenant.
#pragma once

#include "proxy/compiler/report.h"
#include "proxy/lease/patience.h"

namespace devgate::compiler {

// A tenant can run only a few compilers at once. Its other requests wait in its queue.
struct Queue {
  std::string tenant;  // empty for a reload, which no tenant can hold up
  Cancelled cancelled;
};

// Fails unless `requested` only narrows `own`, the tenant's sources, from which `compiled` was
// made. Gives the policy that decode_lease_settings writes.
Result<Source> check(const std::string& tenant, const Sources& own, const Catalog& compiled,
                     const std::vector<Source>& requested, const Queue& queue);

// These run the functions of report.h in a compiler process.
Result<PolicyReport> report_start(const Sources& sources, const std::vector<std::string>& profiles,
                                  const Queue& queue);
Result<PolicyReport> report_reload(const Sources& first, const Sources& wanted,
                                   const ReloadedSandbox& sandbox);

// Parses a compiler's report, and refuses text that is not safe to print.
Result<PolicyReport> read_report(const std::string& answer);

}  // namespace devgate::compiler
