// How a broker has a tenant's policy compiled. Each call starts a devgate-compile, which has no
// privilege, and treats its answer as the tenant's own words.
#pragma once

#include "proxy/compiler/report.h"
#include "proxy/lease/patience.h"

namespace devgate::compiler {

// Each tenant has a few compilers at once, and its other requests wait for those.
struct Queue {
  std::string tenant;  // empty for a reload, which no tenant can hold up
  Cancelled cancelled;
};

// Fails unless `requested` only narrows `own`, which is what `tenant` has. Gives the policy that
// read_terms does. `compiled` is from `own`.
Result<Source> check(const std::string& tenant, const Sources& own, const Catalog& compiled,
                     const std::vector<Source>& requested, const Queue& queue);

// As in report.h.
Result<PolicyReport> report_start(const Sources& sources, const std::vector<std::string>& profiles,
                                  const Queue& queue);
Result<PolicyReport> report_reload(const Sources& first, const Sources& wanted,
                                   const ReloadedSandbox& sandbox);

// Parses a compiler's report, and refuses text that is not safe to print.
Result<PolicyReport> read_report(const std::string& answer);

}  // namespace devgate::compiler
