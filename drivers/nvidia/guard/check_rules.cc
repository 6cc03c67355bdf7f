#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "drivers/nvidia/guard/fields.h"
#include "drivers/nvidia/guard/guard.h"
#include "policy/base/document.h"

namespace devgate::drivers::nvidia::guard {
namespace {

Result<> check_roles_are_known(const policy::Struct& type) {
  for (const policy::Member& member : type.members) {
    constexpr std::array<std::string_view, 6> kRoles{"",         "client",   "gpu",
                                                     "gpu-list", "gpu-uuid", "object"};
    if (std::ranges::count(kRoles, member.role) == 0)
      return fail(fmt::format("{}.{}: the guard knows no role '{}'", type.name, member.first.name,
                              member.role));
  }
  return {};
}

}  // namespace

Result<> check_rules(const policy::Policy& policy) {
  if (!policy.guard_rules.empty())
    return policy.guard_rules[0].table->fault("NVIDIA's guard reads no rules");
  for (const policy::Ioctl& ioctl : policy.profile.ioctls) {
    TRY(check_roles_are_known(ioctl));
    if (const policy::Pointer* pointer = parameters_of(ioctl))
      TRY(check_roles_are_known(*pointer->to));
  }
  return {};
}

}  // namespace devgate::drivers::nvidia::guard
