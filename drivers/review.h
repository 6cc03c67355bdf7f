// Reviews of whole policies: their tables, and the rules that only a family's guard can read.
// Each policy has been found good by check_rules.
#pragma once

#include "drivers/guard_review.h"

namespace devgate::review {

// Both are of one profile.
std::vector<Gain> gains_between(const Policy& before, const Policy& after);
std::vector<Finding> findings_in(const Policy& policy);
// One step towards allowing it. False if no policy can help.
bool amend(const Policy& policy, const Attempt& attempt, const Refusal& refusal, Draft& draft);
std::vector<std::string_view> guard_permissions(const Policy& policy);

}  // namespace devgate::review
