// The families' parts that touch a device, which only a jailed process calls on one.
#include "drivers/families.h"
#include "drivers/family_parts.h"

namespace devgate::drivers {

Result<std::unique_ptr<Guard>> make_guard(const policy::Policy& policy) {
  if (policy.profile.guard.empty()) return nullptr;
  TRY(check_rules(policy));
  const auto part = part_for<&Family::make_guard>(policy.profile);
  if (part == nullptr) return fail(policy.profile.name + ": its family makes no guard");
  return part(policy);
}

Result<> run_routine(const std::string& name, const RoutineTarget& target) {
  const auto part = part_by_name<&Family::run_routine, &Family::routines>(name);
  if (part == nullptr) return fail("this release has no hand-over routine named '" + name + "'");
  return part(name, target);
}

}  // namespace devgate::drivers
