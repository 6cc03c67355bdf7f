#include "drivers/hand_over.h"

#include <algorithm>

#include "drivers/loop/hand_over.h"
#include "drivers/sysfs.h"
#include "drivers/tenstorrent/uncleared.h"

namespace devgate {

using enum HandOver::Memory;

std::string uncleared_permission(const Policy& policy) {
  using namespace tenstorrent;
  const Profile& profile = policy.profile;
  if (profile.hand_over.memory != kCleared) return "";
  if (profile.guard == "wormhole") return find_uncleared(guard::kWormhole, policy);
  if (profile.guard == "blackhole") return find_uncleared(guard::kBlackhole, policy);
  return "";
}

HandOver::Memory memory_under(const Policy& policy) {
  return uncleared_permission(policy).empty() ? policy.profile.hand_over.memory : kUnproven;
}

std::string describe_memory(const Policy& policy) {
  if (const std::string permission = uncleared_permission(policy); !permission.empty())
    return "unproven, as the policy allows " + permission;
  if (policy.profile.hand_over.memory == kNone) return "none";
  return policy.profile.hand_over.memory == kCleared ? "cleared" : "unproven";
}

bool has_backing_file(const Profile& profile) {
  return std::ranges::count(profile.hand_over.steps, loop::kRoutine, &HandOverStep::routine) > 0;
}

// The driver makes this folder anew for each file.
std::string attachment_of(const Device& device) {
  if (device.anchors.empty()) return "";
  const Sysfs sysfs("/sys");
  const std::string folder = device.anchors.front() + "/loop";
  return sysfs.has(folder) ? sysfs.identity({folder}) : "";
}

}  // namespace devgate
