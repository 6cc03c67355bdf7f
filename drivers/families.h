// What generic code asks of the families. Each function finds the family that is concerned.
#pragma once

#include "drivers/api/family.h"
#include "policy/rules/catalog.h"

namespace devgate::drivers {

std::span<const Model> built_in_models();
const Model* find_model(std::string_view name);

// Makes an instance of the model with that name. Null if there is none. libdevgate-sim.so has the
// only such function, so that no program links a model.
using MakeModel = std::unique_ptr<Backend> (*)(std::string_view name, ModelHost&,
                                               const ModelSettings&);

// Finds any fault in a policy for which its guard could not be made.
Result<> check_rules(const policy::Policy& policy);

// The guard that the policy's profile names. Null if it names none.
Result<std::unique_ptr<Guard>> make_guard(const policy::Policy& policy);

// Whether adding this rule can only make the profile's guard refuse more.
bool only_restricts(const policy::Profile& profile, const policy::GuardRule& rule);

// Fills in `properties` and `agent`, where the family knows more of a device than its profile does.
// `host` is null for a model. The errors of these two are reasons why it cannot be granted.
Result<> probe(const policy::Profile& profile, const Sysfs* host, Device& device);
Result<> check_fit(const policy::Policy& policy, const Device& device);
// Whether `probe` fills in `nodes` too, since the driver lists them in no sysfs class.
bool probe_finds_nodes(const policy::Profile& profile);

// Makes `agent` and `sysfs` describe a sandbox's share. `granted` are its devices of this policy.
Result<> show_shares(const policy::Policy& policy, const Sysfs& host,
                     std::span<Device* const> granted);

// The guard rules that `narrow` adds to choose a device or a share of one, as numbers. Root turns
// those back into rules, and so reads no text that a tenant wrote.
Result<std::vector<uint64_t>> encode_share(const policy::Policy& wide,
                                           const policy::Policy& narrow);
Result<RuleTexts> decode_share(const policy::Profile& profile, const NextNumber& next);

// How `devgate devices` shows a device's `agent`.
Columns agent_columns(const AttributeMap& agent);

// A hand-over step that takes more than a list of ioctls. The error is a reason for quarantine.
Result<> run_routine(const std::string& name, const RoutineTarget& target);

// The shipped policies that an operator can choose by name, in place of a file.
std::vector<Source> named_policies();

// The shipped profiles and their default policies.
policy::Sources built_in_sources();

}  // namespace devgate::drivers
