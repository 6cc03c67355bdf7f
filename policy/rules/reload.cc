#include "policy/rules/reload.h"

#include <algorithm>

namespace devgate::policy {

void hold_back(std::vector<IoctlRules>& wanted, const Policy& first) {
  for (size_t index = 0; index < wanted.size(); ++index) {
    if (!wanted[index].reachable() || first.ioctls[index].reachable()) continue;
    wanted[index].allowed_by.reset();
    wanted[index].denied_by = first.ioctls[index].denied_by;
  }
}

Policy changeable_part(const Policy& policy) {
  return {.ioctls = policy.ioctls, .quota = policy.quota, .rates = policy.rates};
}

Policy stricter_of(const Policy& one, const Policy& other, size_t devices) {
  Policy both = changeable_part(one);
  for (const std::string_view key : quota_keys(one.profile)) {
    const Limit limit = other.quota.limit(key);
    if (limit.for_devices(devices) < one.quota.limit(key).for_devices(devices))
      both.quota.set(key, limit);
  }
  both.rates.insert(both.rates.end(), other.rates.begin(), other.rates.end());
  for (size_t index = 0; index < both.ioctls.size(); ++index) {
    IoctlRules& rules = both.ioctls[index];
    const IoctlRules& more = other.ioctls[index];
    rules.checks.insert(rules.checks.end(), more.checks.begin(), more.checks.end());
    for (const size_t rate : more.rates) rules.rates.push_back(one.rates.size() + rate);
    if (!more.allowed_by) rules.allowed_by.reset();
    if (!rules.denied_by) rules.denied_by = more.denied_by;
  }
  return both;
}

Policy revised(const Policy& first, const Policy& wanted, bool within_first, size_t devices) {
  Policy next = within_first ? stricter_of(wanted, first, devices) : changeable_part(wanted);
  hold_back(next.ioctls, first);
  Policy whole = first;
  whole.ioctls = std::move(next.ioctls);
  whole.quota = std::move(next.quota);
  whole.rates = std::move(next.rates);
  for (const auto& [id, declared] : wanted.origins.rules) {
    if (declared.kind != "window" && declared.kind != "guard") whole.origins.rules[id] = declared;
  }
  for (const auto& [key, value] : wanted.origins.quotas) {
    if (wanted.quota.limit(key) == whole.quota.limit(key)) whole.origins.quotas[key] = value;
  }
  return whole;
}

}  // namespace devgate::policy
