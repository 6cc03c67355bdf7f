// A profile's policy as the parts that files state, so that two can be compared part by part.
#pragma once

#include <map>
#include <span>
#include <string>

namespace devgate {

class Catalog;

// By "PROFILE.KIND.ID", "PROFILE.quota.NAME", "PROFILE.lease.KEY" or
// "PROFILE.environment.COUNT.NAME", with "PROFILE.profile" for the profile itself. Each text is the
// same however the part was spelt, and whichever file or base profile's section it came from.
using Outline = std::map<std::string, std::string>;

// Of these profiles, or of all if none is named.
Outline outline_of(const Catalog& catalog, std::span<const std::string> profiles = {});

// The first 16 hex digits of its SHA-256.
std::string digest_of(const Outline& outline);

}  // namespace devgate
