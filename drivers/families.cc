// The families' parts that root's programs need. None of them is a guard, a review or a model.
#include "drivers/families.h"

#include "drivers/family_parts.h"

namespace devgate::drivers {

std::span<const Model> built_in_models() {
  static constexpr auto kModels = of_every_model(+[](const ModelEntry& each) { return each.info; });
  return kModels;
}

const Model* find_model(std::string_view name) {
  const std::span<const Model> models = built_in_models();
  const auto found = std::ranges::find(models, name, &Model::name);
  return found == models.end() ? nullptr : &*found;
}

Result<> check_rules(const policy::Policy& policy) {
  const policy::Profile& profile = policy.profile;
  if (!profile.guard.empty() && part_for<&Family::guards>(profile).empty())
    return fail(profile.name + ": this release has no guard named '" + profile.guard + "'");
  const auto part = part_for<&Family::check_rules>(profile);
  return part == nullptr ? Result<>() : part(policy);
}

bool only_restricts(const policy::Profile& profile, const policy::GuardRule& rule) {
  if (profile.guard.empty()) return true;  // a base; each derived profile is checked
  const auto part = part_for<&Family::only_restricts>(profile);
  return part != nullptr && part(rule);
}

bool probe_finds_nodes(const policy::Profile& profile) {
  return part_for<&Family::probe_finds_nodes>(profile);
}

Result<> probe(const policy::Profile& profile, const Sysfs* host, Device& device) {
  const auto part = part_for<&Family::probe>(profile);
  return part == nullptr ? Result<>() : part(profile, host, device);
}

Result<> check_fit(const policy::Policy& policy, const Device& device) {
  const auto part = part_for<&Family::check_fit>(policy.profile);
  return part == nullptr ? Result<>() : part(policy, device);
}

Result<> show_shares(const policy::Policy& policy, const Sysfs& host,
                     std::span<Device* const> granted) {
  const auto part = part_for<&Family::show_shares>(policy.profile);
  return part == nullptr ? Result<>() : part(policy, host, granted);
}

Result<std::vector<uint64_t>> encode_share(const policy::Policy& wide,
                                           const policy::Policy& narrow) {
  const auto part = part_for<&Family::encode_share>(wide.profile);
  return part == nullptr ? std::vector<uint64_t>() : part(wide, narrow);
}

Result<RuleTexts> decode_share(const policy::Profile& profile, const NextNumber& next) {
  const auto part = part_for<&Family::decode_share>(profile);
  return part == nullptr ? RuleTexts() : part(next);
}

Columns agent_columns(const AttributeMap& agent) {
  static constexpr auto kParts = of_every_family<&Family::agent_columns>();
  for (const auto part : kParts) {
    Columns columns = part == nullptr ? Columns() : part(agent);
    if (!columns.empty()) return columns;
  }
  return {};
}

}  // namespace devgate::drivers
