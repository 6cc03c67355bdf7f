#include "proxy/gate/revision.h"

#include <algorithm>

namespace devgate {
namespace {

// Reuses the previous revision's limiter, so that a reload gives no rule a fresh burst.
std::shared_ptr<Pace> pace_for(const Rate& rate, const Terms* previous, const Terms& next) {
  for (size_t index = 0; previous != nullptr && index < previous->paces.size(); ++index) {
    const Rate& before = previous->policy->rates[index];
    if (before.rule.id == rate.rule.id && before.period == rate.period &&
        std::ranges::count(next.paces, previous->paces[index]) == 0) {
      return previous->paces[index];
    }
  }
  return std::make_shared<Pace>();
}

void hold_back(std::vector<IoctlRules>& wanted, const Policy& first) {
  for (size_t index = 0; index < wanted.size(); ++index) {
    if (!wanted[index].reachable() || first.ioctls[index].reachable()) continue;
    wanted[index].allowed_by.reset();
    wanted[index].denied_by = first.ioctls[index].denied_by;
  }
}

}  // namespace

void Revision::keep(Rule& rule) {
  rule.id = *texts_.emplace(rule.id).first;
  rule.reason = *texts_.emplace(rule.reason).first;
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
  for (auto& [name, amount] : both.quota.of_guard) {
    amount =
        other.quota.of_guard.contains(name) ? std::min(amount, other.quota.of_guard.at(name)) : 0;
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

void Revision::add(Policy wanted, const Policy& first, const Terms* previous) {
  const auto policy = std::make_shared<Policy>(std::move(wanted));
  hold_back(policy->ioctls, first);
  for (IoctlRules& rules : policy->ioctls) {
    if (rules.allowed_by) keep(*rules.allowed_by);
    if (rules.denied_by) keep(*rules.denied_by);
    for (FieldCheck& check : rules.checks) keep(check.rule);
  }
  Terms& terms = terms_.emplace_back(Terms{policy, {}});
  for (Rate& rate : policy->rates) {
    keep(rate.rule);
    terms.paces.push_back(pace_for(rate, previous, terms));
  }
}

}  // namespace devgate
