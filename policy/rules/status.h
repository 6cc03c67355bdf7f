// How a refusal reaches a caller whose driver reports failure in the argument.
#pragma once

#include "policy/base/rule.h"
#include "policy/profile/profile.h"

namespace devgate::policy {

// Returns 0 if the caller gets the rule's errno instead of a status.
inline uint32_t status_of_refusal(const DescriptorKind& kind, const Ioctl& ioctl,
                                  const Rule& rule) {
  if (!ioctl.status) return 0;
  if (rule.status != 0) return rule.status;
  const bool has_own = rule.id != rules::kUnknownIoctl.id && kind.statuses.contains(rule.error);
  return has_own ? kind.statuses.at(rule.error) : ioctl.status->refused;
}

}  // namespace devgate::policy
