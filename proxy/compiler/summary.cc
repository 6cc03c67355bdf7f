#include "proxy/compiler/summary.h"

#include <algorithm>
#include <array>
#include <list>
#include <set>

#include "drivers/hand_over.h"
#include "policy/review/report.h"
#include "policy/review/widenings.h"
#include "policy/rules/reload.h"

namespace devgate::compiler {
namespace {

std::vector<std::string> differences(const policy::CanonicalPolicy& one,
                                     const policy::CanonicalPolicy& other) {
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
bool is_moot_lease_setting(const std::string& name, const policy::Catalog& first,
                           const policy::Catalog& wanted) {
  return std::ranges::any_of(first.policies(), [&](const policy::Policy& granted) {
    return name.starts_with(granted.profile.name + ".lease.") &&
           review::widenings_in_lease(*wanted.find(granted.profile.name), granted).empty();
  });
}

// The requests that the gate goes on refusing, as Revision::add explains.
std::vector<std::string> held_back(const policy::Catalog& first, const policy::Catalog& wanted) {
  std::vector<std::string> names;
  for (const policy::Policy& before : first.policies()) {
    const policy::Policy& after = *wanted.find(before.profile.name);
    for (const policy::Ioctl& ioctl : before.profile.ioctls) {
      if (after.ioctls[ioctl.index].reachable() && !before.ioctls[ioctl.index].reachable()) {
        names.push_back(before.profile.name + ".ioctl." + ioctl.name);
      }
    }
  }
  return names;
}

void render_report(std::span<const policy::Policy* const> policies, PolicySummary& summary) {
  const review::PolicyReporter reporter(policies, summary.digest,
                                        review::PolicyReporter::Audience::kTenant,
                                        &drivers::describe_memory);
  summary.text = reporter.text();
  summary.json = reporter.json();
}

}  // namespace

PolicySummary summarize_start(const policy::Catalog& catalog,
                              std::span<const std::string> profiles) {
  PolicySummary summary{.in_force = policy::canonicalize(catalog, profiles)};
  summary.digest = policy::digest_of(summary.in_force);
  std::vector<const policy::Policy*> policies;
  policies.reserve(profiles.size());
  for (const std::string& name : profiles) policies.push_back(catalog.find(name));
  render_report(policies, summary);
  return summary;
}

PolicySummary summarize_reload(const policy::Catalog& first, const policy::Catalog& wanted,
                               const ReloadedSandbox& sandbox) {
  PolicySummary summary{.in_force = policy::canonicalize(first)};
  const policy::CanonicalPolicy target = policy::canonicalize(wanted);
  for (const std::string& name : differences(summary.in_force, target)) {
    if (!can_change(name, sandbox.profiles)) {
      if (!is_moot_lease_setting(name, first, wanted)) summary.unreachable.push_back(name);
    } else if (target.contains(name)) {
      summary.in_force[name] = target.at(name);
    } else {
      summary.in_force.erase(name);
    }
  }
  summary.applied = differences(sandbox.in_force, summary.in_force);

  policy::CanonicalPolicy digested = summary.in_force;
  for (const std::string& name : held_back(first, wanted)) {
    summary.unreachable.push_back(name);
    digested[name] = "held back";
  }
  if (sandbox.within_first) digested["within"] = sandbox.id;
  summary.digest = policy::digest_of(digested);

  std::list<policy::Policy> in_force;
  std::vector<const policy::Policy*> shown;
  for (const policy::Policy& before : first.policies()) {
    const std::string& name = before.profile.name;
    const auto devices = static_cast<size_t>(std::ranges::count(sandbox.profiles, name));
    in_force.push_back(policy::revised(before, *wanted.find(name), sandbox.within_first, devices));
    shown.insert(shown.end(), devices, &in_force.back());
  }
  render_report(shown, summary);
  return summary;
}

}  // namespace devgate::compiler
