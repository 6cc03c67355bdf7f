#include "drivers/hand_over.h"

#include <algorithm>

#include "drivers/family_parts.h"

namespace devgate::drivers {

using enum policy::HandOver::Memory;

std::string uncleared_permission(const policy::Policy& policy) {
  const auto part = part_for<&Family::find_uncleared>(policy.profile);
  return part == nullptr || policy.profile.hand_over.memory != kCleared ? "" : part(policy);
}

policy::HandOver::Memory memory_under(const policy::Policy& policy) {
  return uncleared_permission(policy).empty() ? policy.profile.hand_over.memory : kUnproven;
}

std::string describe_memory(const policy::Policy& policy) {
  if (const std::string permission = uncleared_permission(policy); !permission.empty())
    return "unproven, as the policy allows " + permission;
  if (policy.profile.hand_over.memory == kNone) return "none";
  return policy.profile.hand_over.memory == kCleared ? "cleared" : "unproven";
}

bool has_backing_file(const policy::Profile& profile) {
  return std::ranges::any_of(profile.hand_over.steps, [](const policy::HandOverStep& step) {
    return part_by_name<&Family::attachment_of, &Family::routines>(step.routine) != nullptr;
  });
}

std::string attachment_of(const Device& device) {
  static constexpr auto kParts = of_every_family<&Family::attachment_of>();
  std::string attachment;
  for (const auto part : kParts) attachment += part == nullptr ? "" : part(device);
  return attachment;
}

}  // namespace devgate::drivers
