// Whether further policy files only take away. What cannot be proved to is refused.
#pragma once

#include "policy/catalog.h"

namespace devgate {

// Whether a guard with this rule added refuses all that it refused without it.
using OnlyRestricts = bool (*)(const Profile& profile, const GuardRule& rule);

// `narrow` is `wide` with more policies. The error names the part, as "PROFILE.KIND.ID", and says
// why it is not narrower.
Result<> check_narrowing(const Catalog& wide, const Catalog& narrow, OnlyRestricts only_restricts);

// The terms that bear on other tenants' devices and data are the host's. One tenant's policy may
// drop an opt-in or add a precaution, and choose its seats and how long it waits.
Result<> check_keeps_host_terms(const Catalog& host, const Catalog& tenant);

}  // namespace devgate
