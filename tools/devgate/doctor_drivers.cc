// Checks whether a lease would accept a version of a driver, with the same code as discovery.
#include <fmt/format.h>

#include <set>

#include "drivers/discovery/device_matcher.h"
#include "tools/devgate/doctor_checks.h"

namespace devgate::cli::doctor {
namespace {

std::set<std::string> names_of(const policy::Profile& profile) {
  const policy::Match& match = profile.match;
  if (match.device_class.empty() && match.driver.empty()) return {};  // it is only a base
  std::set<std::string> names{match.module, match.driver};
  names.insert(profile.lineage.begin(), profile.lineage.end());
  if (!match.versions.empty()) names.insert(match.device_class);
  names.erase("");
  return names;
}

Finding check_version(const policy::Policy& policy, const std::string& version) {
  const std::string& kind = policy.profile.name;
  const std::vector<std::string>& known = policy.profile.match.versions;
  if (known.empty()) {
    return ok(kind, "the profile is tied to no version; whatever a newer driver adds is refused");
  }
  const std::string doubt = fmt::format("{} is not among the versions that the profile knows, {}",
                                        version, fmt::join(known, ", "));
  if (!drivers::check_version(policy, version)) {
    return failure(kind, doubt + ", so its devices would be unusable",
                   fmt::format("use one of those versions, or compare the driver's ioctls with the "
                               "profile's and set {}.lease.accept_driver_versions = [\"{}\"]",
                               kind, version));
  }
  if (drivers::is_known_version(policy.profile, version))
    return ok(kind, version + " is supported");
  return warning(kind, doubt + ", but accept_driver_versions lists it",
                 "compare the driver's ioctls with the profile's");
}

Finding judge_branch(const policy::Catalog& catalog, const policy::Policy& base,
                     const std::string& version) {
  const auto policy = drivers::policy_of_branch(catalog, base, version);
  if (policy) return check_version(**policy, version);
  return failure(base.profile.name, "its devices would be unusable", policy.error().message);
}

}  // namespace

Result<Findings> check_driver(const std::string& asked, const policy::Catalog& catalog) {
  const size_t split = asked.find('=');
  if (split == std::string::npos || split + 1 == asked.size()) {
    return fail("--driver " + asked + ": expected NAME=VERSION, such as tenstorrent=2.8.0");
  }
  const std::string name = asked.substr(0, split);
  Findings findings;
  std::set<std::string> known;
  for (const policy::Policy& policy : catalog.policies()) {
    std::set<std::string> names = names_of(policy.profile);
    // A branch matches only by its own name, since its base profile answers for the driver.
    const bool is_branch =
        policy.profile.match.by_branch && !policy.profile.match.is_base_of_branches();
    if (is_branch) names = {policy.profile.name};
    if (names.contains(name))
      findings.push_back(judge_branch(catalog, policy, asked.substr(split + 1)));
    known.merge(names);
  }
  if (!findings.empty()) return findings;
  return fail(
      fmt::format("no profile is for a driver '{}' (known: {})", name, fmt::join(known, ", ")));
}

}  // namespace devgate::cli::doctor
