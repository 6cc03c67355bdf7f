// Compiles parsed TOML into tables. Each reader refuses what it does not understand.
#pragma once

#include <array>
#include <span>
#include <string_view>

#include "policy/document.h"
#include "policy/policy.h"
#include "policy/profile.h"

namespace devgate {

class Structs;

// The kinds of rule. They share one space of ids, and `remove` applies to all of them.
inline constexpr std::array<std::string_view, 6> kRuleKinds{"allow", "deny",   "require",
                                                            "rate",  "window", "guard"};

// `root` must already include the entries that it inherits.
Result<Profile> read_profile(const Value& root, std::vector<std::string> lineage);
Result<Ioctl> read_ioctl(const Value& table, Structs& structs);
Result<Ioctl> read_case(const Value& table, const Ioctl& request, const Field& select,
                        Structs& structs);
Result<uint32_t> read_status(const Value& value);
Result<HandOver> read_hand_over(const Value& table, const Profile& profile);
Result<Access> read_access(const Value& value);
Result<std::vector<std::string>> read_pci_ids(const Value& list);

// Later layers replace rules of the same id. The policy points into `layers`.
Result<Policy> read_policy(Profile profile, std::span<const Value> layers);
Result<Rule> read_rule(const Value& table);
Result<std::chrono::seconds> read_seconds(const Value& value);
Result<> read_lease_terms(const Value& table, LeaseTerms& terms);
Result<> read_environment(const Value& table, std::map<size_t, Environment>& environments);
Result<FieldCheck> read_field_check(const Value& table, const Ioctl& ioctl);
Result<std::vector<WindowTable>> read_windows(std::span<const Value* const> tables,
                                              const Profile& profile);

}  // namespace devgate
