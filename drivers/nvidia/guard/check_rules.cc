#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "drivers/nvidia/guard/fields.h"
#include "drivers/nvidia/guard/guard.h"
#include "policy/document.h"

namespace devgate::nvidia::guard {
namespace {

Result<> check_roles_are_known(const Struct& type) {
  for (const Member& member : type.members) {
    constexpr std::array<std::string_view, 6> kRoles{"",         "client",   "gpu",
                                                     "gpu-list", "gpu-uuid", "object"};
    if (std::ranges::count(kRoles, member.role) == 0)
      return fail(fmt::format("{}.{}: the guard knows no role '{}'", type.name, member.first.name,
                              member.role));
  }
  return {};
}

}  // namespace

Result<> check_rules(const Policy& policy) {
  if (!policy.guard_rules.empty())
    return policy.guard_rules[0].table->fault("NVIDIA's guard reads no rules");
  for (const Ioctl& ioctl : policy.profile.ioctls) {
    TRY(check_roles_are_known(ioctl));
    if (const Pointer* pointer = parameters_of(ioctl)) TRY(check_roles_are_known(*pointer->to));
  }
  return {};
}

}  // namespace devgate::nvidia::guard
