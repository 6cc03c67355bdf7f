#include "policy/rules/narrowing.h"

#include <fmt/core.h>

#include <algorithm>

#include "policy/rules/canonical_policy.h"

namespace devgate::policy {
namespace {

tl::unexpected<Error> widens(const Policy& policy, std::string_view kind, std::string_view id,
                             std::string_view why) {
  return fail(fmt::format("{}.{}.{}: {}", policy.profile.name, kind, id, why));
}

// A request must pass every rule of these kinds, so each such rule has to stay unchanged.
Result<> check_refusals_stay(const Policy& policy, const CanonicalPolicy& wide,
                             const CanonicalPolicy& narrow) {
  for (const std::string_view kind : {"deny", "require", "rate", "guard"}) {
    const std::string prefix = fmt::format("{}.{}.", policy.profile.name, kind);
    for (auto part = wide.lower_bound(prefix);
         part != wide.end() && part->first.starts_with(prefix); ++part) {
      const auto kept = narrow.find(part->first);
      if (kept == narrow.end()) return fail(part->first + ": the rule is removed");
      if (kept->second != part->second) {
        return fail(part->first + ": the rule is changed; add one with another id");
      }
    }
  }
  return {};
}

Result<> check_ioctls(const Policy& wide, const Policy& narrow) {
  for (const Ioctl& ioctl : narrow.profile.ioctls) {
    const Checked<Rule> allowed_by = narrow.decide_request(ioctl);
    if (allowed_by && !wide.decide_request(ioctl)) {
      return widens(narrow, "allow", allowed_by->id, "it also allows " + ioctl.name);
    }
  }
  return {};
}

Result<> check_guard_rules(const Policy& wide, const Policy& narrow, OnlyRestricts only_restricts) {
  for (const GuardRule& rule : narrow.guard_rules) {
    const auto is_same = [&](const GuardRule& other) { return other.rule.id == rule.rule.id; };
    if (std::ranges::none_of(wide.guard_rules, is_same) && !only_restricts(narrow.profile, rule)) {
      return widens(narrow, "guard", rule.rule.id, "a rule of this kind could allow more");
    }
  }
  return {};
}

bool is_direct(const Window& window) { return window.mode == Mode::kDirect; }

Result<> check_windows(const Policy& wide, const Policy& narrow) {
  for (size_t kind = 0; kind < narrow.windows.size(); ++kind) {
    const WindowTable& bounds = wide.windows.at(kind);
    for (const Window& window : narrow.windows[kind].all()) {
      if (window.mode == Mode::kDeny) continue;
      const auto fault = [&](std::string_view what) {
        return widens(narrow, "window", window.rule.id,
                      fmt::format("it {} {}", what, describe(window.offsets)));
      };
      if (!bounds.decide_access(window.offsets, {})) return fault("opens more offsets, within");
      if (!bounds.decide_access(window.offsets, window.access)) return fault("adds writing to");
      if (!is_direct(window)) continue;
      const auto parts = bounds.decide_mapping(window.offsets, window.access);
      if (!parts || !std::ranges::all_of(*parts, is_direct)) {
        return fault("maps directly what was checked, within");
      }
    }
  }
  return {};
}

Result<> check_quotas(const Policy& wide, const Policy& narrow) {
  for (const std::string_view key : quota_keys(narrow.profile)) {
    const Limit asked = narrow.quota.limit(key);
    const Limit limit = wide.quota.limit(key);
    if (!asked.can_exceed(limit)) continue;
    const auto words = [](Limit one) {
      return fmt::format("{}{}", one.amount, one.per_device ? " per device" : "");
    };
    std::string why = fmt::format("{} is above {}", words(asked), words(limit));
    if (asked.per_device && !limit.per_device) why += ", with enough devices; give a plain number";
    if (!asked.per_device && limit.per_device)
      why += "; to allow more to several devices, write { per_device = AMOUNT }";
    return widens(narrow, "quota", key, why);
  }
  return {};
}

// No file can remove a variable, so only added and changed ones are checked.
Result<> check_environments(const Policy& wide, const Policy& narrow) {
  auto given = wide.environments;
  for (const auto& [count, environment] : narrow.environments) {
    for (const auto& [name, value] : environment) {
      if (given[count][name] == value) continue;  // a value is never empty
      const std::string table = count == kAnyCount ? "any" : std::to_string(count);
      return widens(narrow, "environment." + table, name, "it sets a variable");
    }
  }
  return {};
}

// Returns the key of the first host setting that `next` does not keep, or nothing if it keeps all.
std::string_view changed_host_setting(const LeaseSettings& base, const LeaseSettings& next) {
  if (next.pci_ids != base.pci_ids) return "pci_ids";
  if (next.linked_groups != base.linked_groups) return "linked_groups";
  if (next.accept_driver_versions != base.accept_driver_versions) return "accept_driver_versions";
  if (next.hand_over_time != base.hand_over_time) return "hand_over_seconds";
  if (next.accept_uncleared_memory && !base.accept_uncleared_memory) {
    return "accept_uncleared_memory";
  }
  if (next.accept_split_links && !base.accept_split_links) return "accept_split_links";
  if (base.require_iommu && !next.require_iommu) return "require_iommu";
  if (base.whole_groups && !next.whole_groups) return "whole_groups";
  return {};
}

Result<> check_lease(const Policy& wide, const Policy& narrow) {
  std::string_view key = changed_host_setting(wide.lease, narrow.lease);
  if (narrow.lease.seats != wide.lease.seats) key = "seats";
  if (narrow.lease.whole_groups != wide.lease.whole_groups) key = "whole_groups";
  if (narrow.lease.wait_time > wide.lease.wait_time) key = "wait_seconds";
  if (key.empty()) return {};
  return widens(narrow, "lease", key, "only an operator can change this setting");
}

}  // namespace

Result<> check_narrowing(const Catalog& wide, const Catalog& narrow, OnlyRestricts only_restricts) {
  // A table that neither catalog has compiled is the shipped one in both.
  std::vector<std::string> names;
  for (const Catalog* catalog : {&narrow, &wide}) {
    for (const Policy& policy : catalog->policies()) {
      const std::string& name = policy.profile.name;
      if (narrow.find(name) != nullptr && std::ranges::count(names, name) == 0)
        names.push_back(name);
    }
  }
  const CanonicalPolicy narrow_parts = canonicalize(narrow, names);
  const CanonicalPolicy wide_parts = canonicalize(wide, names);
  for (const std::string& name : names) {
    const Policy& policy = *narrow.find(name);
    const Policy* bounds = wide.find(policy.profile.name);
    const std::string profile = policy.profile.name + ".profile";
    if (bounds == nullptr || wide_parts.at(profile) != narrow_parts.at(profile)) {
      return fail(profile + ": the profile is new or changed");
    }
    TRY(check_refusals_stay(policy, wide_parts, narrow_parts));
    TRY(check_ioctls(*bounds, policy));
    TRY(check_guard_rules(*bounds, policy, only_restricts));
    TRY(check_windows(*bounds, policy));
    TRY(check_quotas(*bounds, policy));
    TRY(check_environments(*bounds, policy));
    TRY(check_lease(*bounds, policy));
  }
  return {};
}

Result<> check_keeps_host_settings(const Catalog& host, const Catalog& tenant) {
  for (const Policy& own : tenant.policies()) {
    const Policy* base = host.find(own.profile.name);
    const std::string_view key =
        base == nullptr ? "" : changed_host_setting(base->lease, own.lease);
    if (key.empty()) continue;
    return widens(own, "lease", key,
                  "this setting affects other tenants; set it in the daemon's policy");
  }
  return {};
}

}  // namespace devgate::policy
