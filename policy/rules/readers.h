// Compiles parsed TOML into a policy. Each reader refuses what it does not understand.
#pragma once

#include <array>
#include <span>
#include <string_view>

#include "policy/base/document.h"
#include "policy/profile/readers.h"
#include "policy/rules/policy.h"

namespace devgate::policy {

// The kinds of rule. They share one space of ids, and `remove` applies to all of them.
inline constexpr std::array<std::string_view, 6> kRuleKinds{"allow", "deny",   "require",
                                                            "rate",  "window", "guard"};

// Later layers replace rules of the same id. The policy points into `layers`.
Result<Policy> read_policy(Profile profile, std::span<const Value> layers);
Result<Rule> read_rule(const Value& table);
Result<std::chrono::seconds> read_seconds(const Value& value);
Result<> read_lease_settings(const Value& table, LeaseSettings& settings);
Result<> read_environment(const Value& table, std::map<size_t, Environment>& environments);
Result<FieldCheck> read_field_check(const Value& table, const Ioctl& ioctl);
Result<std::vector<WindowTable>> read_windows(std::span<const Value* const> tables,
                                              const Profile& profile);

}  // namespace devgate::policy
