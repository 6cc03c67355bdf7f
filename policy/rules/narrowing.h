// Checks that added policy files only remove permissions. A change is refused unless it can be
// proved to be narrower.
#pragma once

#include "policy/rules/catalog.h"

namespace devgate::policy {

// Whether a guard, with this rule added, still refuses everything that it refused before.
using OnlyRestricts = bool (*)(const Profile& profile, const GuardRule& rule);

// `narrow` is `wide` with more policies. The error names the part, as "PROFILE.KIND.ID", and says
// why it is not narrower.
Result<> check_narrowing(const Catalog& wide, const Catalog& narrow, OnlyRestricts only_restricts);

// Lease settings that affect other tenants' devices and data belong to the host. A tenant's policy
// may only drop an opt-in, add a precaution, and choose its seats and its waiting time.
Result<> check_keeps_host_settings(const Catalog& host, const Catalog& tenant);

}  // namespace devgate::policy
