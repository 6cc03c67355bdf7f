// What a tenant may do with one profile's devices, compiled to tables.
#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <vector>

#include "policy/base/rule.h"
#include "policy/profile/profile.h"
#include "policy/rules/environment.h"
#include "policy/rules/field_check.h"
#include "policy/rules/lease_settings.h"
#include "policy/rules/windows.h"

namespace devgate {
class Value;
}

namespace devgate::policy {

// One quota as a policy states it.
struct Limit {
  uint64_t amount = 0;
  bool per_device = false;  // the sandbox gets `amount` for each of its devices, in one pool

  uint64_t for_devices(size_t devices) const;
  // Whether this allows more than `other` to a sandbox with some number of devices.
  bool can_exceed(Limit other) const;
  bool operator==(const Limit&) const = default;
};

// The limits for one sandbox, over all its devices of one profile. An unstated quota is zero.
struct Quota {
  uint64_t pinned_bytes = 0;
  uint64_t mappings = 0;
  uint64_t descriptors = 0;
  uint64_t executors = 0;
  std::map<std::string, uint64_t, std::less<>> guard_quotas;  // some apply to each device apart
  std::set<std::string, std::less<>> per_device;              // the keys that are stated so

  // These take a quota's key in a policy.
  uint64_t amount(std::string_view key) const;
  Limit limit(std::string_view key) const { return {amount(key), per_device.contains(key)}; }
  void set(std::string_view key, Limit limit);

  // The totals that the gate enforces. None of them is per device.
  Quota for_devices(size_t devices) const;
};

// Allows each device a burst of `count` calls, and on average `count` calls in each `period`.
struct Rate {
  Rule rule;
  uint64_t count = 0;
  std::chrono::seconds period{};
};

// A rule that only the profile's guard can interpret.
struct GuardRule {
  Rule rule;
  const Value* table = nullptr;
};

struct IoctlRules {
  std::optional<Rule> allowed_by;
  std::optional<Rule> denied_by;
  std::vector<FieldCheck> checks;  // in the order of their fields
  std::vector<size_t> rates;       // indexes into Policy::rates

  bool reachable() const { return allowed_by && !denied_by; }
};

// A rule as a file states it.
struct Declared {
  std::string_view kind;
  const Value* table = nullptr;
};

// Where each part of a policy was declared. Only reviews use this; no verdict depends on it.
struct Origins {
  std::map<std::string_view, Declared> rules;        // by id, so that a file's order never matters
  std::map<std::string_view, const Value*> removed;  // by id: the entry of `remove`
  std::map<std::string_view, const Value*> quotas;   // by key
  std::map<std::string_view, const Value*> lease;    // by key
  const Value* description = nullptr;                // the profile, with all that it inherits
};

// The keys of the quotas that a profile has.
std::vector<std::string_view> quota_keys(const Profile& profile);

struct Policy {
  Profile profile;
  std::vector<IoctlRules> ioctls;    // indexed like Profile::ioctls
  std::vector<WindowTable> windows;  // indexed like Profile::descriptors
  Quota quota;
  std::vector<Rate> rates;
  std::vector<GuardRule> guard_rules;  // sorted by id
  LeaseSettings lease;
  std::map<size_t, Environment> environments;  // by the number of devices granted
  Origins origins;

  // Decides whether the request may be made at all, and returns the rule that allows it.
  Checked<Rule> decide_request(const Ioctl& ioctl) const;

  // `argument` is the gate's own copy, of at least Ioctl::checked_size bytes.
  Checked<> decide_argument(const Ioctl& ioctl, std::span<const std::byte> argument) const;
};

// The most that a sandbox may pin. `granted` has the policy of each of its devices.
uint64_t total_pinned_bytes(std::span<const Policy* const> granted);

}  // namespace devgate::policy
