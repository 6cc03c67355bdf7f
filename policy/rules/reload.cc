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

Policy stricter_of(const Policy& one, const Policy& other) {
  Policy both = changeable_part(one);
  for (const auto amount :
       {&Quota::pinned_bytes, &Quota::mappings, &Quota::descriptors, &Quota::executors}) {
    both.quota.*amount = std::min(one.quota.*amount, other.quota.*amount);
  }
  for (auto& [name, amount] : both.quota.guard_quotas) {
    amount = other.quota.guard_quotas.contains(name)
                 ? std::min(amount, other.quota.guard_quotas.at(name))
                 : 0;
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

Policy revised(const Policy& first, const Policy& wanted, bool within_first) {
  Policy next = within_first ? stricter_of(wanted, first) : changeable_part(wanted);
  hold_back(next.ioctls, first);
  Policy whole = first;
  whole.ioctls = std::move(next.ioctls);
  whole.quota = std::move(next.quota);
  whole.rates = std::move(next.rates);
  for (const auto& [id, declared] : wanted.origins.rules) {
    if (declared.kind != "window" && declared.kind != "guard") whole.origins.rules[id] = declared;
  }
  for (const auto& [key, value] : wanted.origins.quotas) {
    if (wanted.quota.amount(key) == whole.quota.amount(key)) whole.origins.quotas[key] = value;
  }
  return whole;
}

}  // namespace devgate::policy
