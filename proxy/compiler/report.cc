#include "proxy/compiler/report.h"

#include <algorithm>
#include <array>
#include <set>

#include "drivers/hand_over.h"
#include "policy/review/gains.h"
#include "policy/review/portrait.h"
#include "proxy/gate/revision.h"

namespace devgate {
namespace {

std::vector<std::string> differences(const Outline& one, const Outline& other) {
  std::set<std::string> names;
  for (const auto& [these, those] : {std::pair{&one, &other}, std::pair{&other, &one}}) {
    for (const auto& [name, part] : *these) {
      if (!those->contains(name) || those->at(name) != part) names.insert(name);
    }
  }
  return {names.begin(), names.end()};
}

// Nothing else can change: windows are mapped already, a guard has built its state on its rules,
// and the other settings act only at the start.
bool can_change(const std::string& name, std::span<const std::string> profiles) {
  return std::ranges::any_of(profiles, [&](const std::string& profile) {
    return std::ranges::any_of(std::array{".allow.", ".deny.", ".require.", ".rate.", ".quota."},
                               [&](const char* kind) { return name.starts_with(profile + kind); });
  });
}

// Lease settings decide who is granted a device. They concern a sandbox that has its devices
// already only if the new settings are stricter than those that it was granted under.
bool is_moot_lease_setting(const std::string& name, const Catalog& first, const Catalog& wanted) {
  return std::ranges::any_of(first.policies(), [&](const Policy& granted) {
    return name.starts_with(granted.profile.name + ".lease.") &&
           review::gains_in_lease(*wanted.find(granted.profile.name), granted).empty();
  });
}

// The requests that the gate goes on refusing, as Revision::add explains.
std::vector<std::string> held_back(const Catalog& first, const Catalog& wanted) {
  std::vector<std::string> names;
  for (const Policy& before : first.policies()) {
    const Policy& after = *wanted.find(before.profile.name);
    for (const Ioctl& ioctl : before.profile.ioctls) {
      if (after.ioctls[ioctl.index].reachable() && !before.ioctls[ioctl.index].reachable()) {
        names.push_back(before.profile.name + ".ioctl." + ioctl.name);
      }
    }
  }
  return names;
}

void draw(std::span<const Policy* const> policies, PolicyReport& report) {
  const review::Portraits portraits(policies, report.digest, review::Portraits::For::kTenant,
                                    &describe_memory);
  report.text = portraits.text();
  report.json = portraits.json();
}

}  // namespace

PolicyReport report_start(const Catalog& catalog, std::span<const std::string> profiles) {
  PolicyReport report{.in_force = outline_of(catalog, profiles)};
  report.digest = digest_of(report.in_force);
  std::vector<const Policy*> policies;
  for (const std::string& name : profiles) {
    const Policy* policy = catalog.find(name);
    if (std::ranges::count(policies, policy) == 0) policies.push_back(policy);
  }
  draw(policies, report);
  return report;
}

PolicyReport report_reload(const Catalog& first, const Catalog& wanted,
                           const ReloadedSandbox& sandbox) {
  PolicyReport report{.in_force = outline_of(first)};
  const Outline target = outline_of(wanted);
  for (const std::string& name : differences(report.in_force, target)) {
    if (!can_change(name, sandbox.profiles)) {
      if (!is_moot_lease_setting(name, first, wanted)) report.unreachable.push_back(name);
    } else if (target.contains(name)) {
      report.in_force[name] = target.at(name);
    } else {
      report.in_force.erase(name);
    }
  }
  report.applied = differences(sandbox.in_force, report.in_force);

  Outline digested = report.in_force;
  for (const std::string& name : held_back(first, wanted)) {
    report.unreachable.push_back(name);
    digested[name] = "held back";
  }
  if (sandbox.within_first) digested["within"] = sandbox.id;
  report.digest = digest_of(digested);

  std::vector<Policy> in_force;
  for (const Policy& before : first.policies())
    in_force.push_back(revised(before, *wanted.find(before.profile.name), sandbox.within_first));
  std::vector<const Policy*> shown;
  shown.reserve(in_force.size());
  for (const Policy& policy : in_force) shown.push_back(&policy);
  draw(shown, report);
  return report;
}

}  // namespace devgate
