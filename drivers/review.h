// Reviews of whole policies: their tables, and the rules that only a family's guard can read.
// Each policy has been found good by check_rules.
#pragma once

#include "drivers/api/guard_review.h"

namespace devgate::review {

// Both are of one profile.
std::vector<Widening> widenings_between(const policy::Policy& before, const policy::Policy& after);
std::vector<Finding> findings_in(const policy::Policy& policy);
// One step towards allowing it. False if no policy can help.
bool amend(const policy::Policy& policy, const Attempt& attempt, const Refusal& refusal,
           Draft& draft);
std::vector<std::string_view> guard_permissions(const policy::Policy& policy);

}  // namespace devgate::review
