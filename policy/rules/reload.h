// What a reload can change in a running sandbox's policy: which requests are allowed, their field
// rules, rates and quotas.
#pragma once

#include <vector>

#include "policy/rules/policy.h"

namespace devgate::policy {

// Refuses again what `first` refused, since the worker's seccomp filter was built from `first`.
void hold_back(std::vector<IoctlRules>& wanted, const Policy& first);

Policy changeable_part(const Policy& policy);
// Combines the reloadable parts of two policies for one profile, to allow only what both allow
// to a sandbox that has `devices` of that profile.
Policy stricter_of(const Policy& one, const Policy& other, size_t devices);

// The whole policy in force after a reload, for display. It points into `first` and `wanted`.
Policy revised(const Policy& first, const Policy& wanted, bool within_first, size_t devices);

}  // namespace devgate::policy
