// A canonical form of a policy, so that two policies can be compared part by part.
#pragma once

#include <map>
#include <span>
#include <string>

namespace devgate::policy {

class Catalog;

// The keys are "PROFILE.KIND.ID", "PROFILE.quota.NAME", "PROFILE.lease.KEY",
// "PROFILE.environment.COUNT.NAME", and "PROFILE.profile" for the profile itself. A part's text
// does not depend on its spelling, or on the file or base profile's section that it came from.
using CanonicalPolicy = std::map<std::string, std::string>;

// Covers the named profiles, or all profiles if none is named.
CanonicalPolicy canonicalize(const Catalog& catalog, std::span<const std::string> profiles = {});

// Returns the first 16 hex digits of the canonical policy's SHA-256.
std::string digest_of(const CanonicalPolicy& parts);

}  // namespace devgate::policy
