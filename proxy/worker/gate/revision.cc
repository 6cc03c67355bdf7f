#include "proxy/worker/gate/revision.h"

#include <algorithm>

namespace devgate::gate {
namespace {

// Reuses the previous revision's limiter, so that a reload gives no rule a fresh burst.
std::shared_ptr<RateLimiter> limiter_for(const policy::Rate& rate, const ActivePolicy* previous,
                                         const ActivePolicy& next) {
  for (size_t index = 0; previous != nullptr && index < previous->limiters.size(); ++index) {
    const policy::Rate& before = previous->policy->rates[index];
    if (before.rule.id == rate.rule.id && before.period == rate.period &&
        std::ranges::count(next.limiters, previous->limiters[index]) == 0) {
      return previous->limiters[index];
    }
  }
  return std::make_shared<RateLimiter>();
}

}  // namespace

void Revision::keep(Rule& rule) {
  rule.id = *texts_.emplace(rule.id).first;
  rule.reason = *texts_.emplace(rule.reason).first;
}

void Revision::add(policy::Policy wanted, const policy::Policy& first,
                   const ActivePolicy* previous) {
  const auto policy = std::make_shared<policy::Policy>(std::move(wanted));
  std::vector<policy::Quota*>& shared = shared_quotas_[&first];
  shared.push_back(&policy->quota);
  const policy::Quota totals = policy->quota.for_devices(shared.size());
  for (policy::Quota* quota : shared) *quota = totals;
  policy::hold_back(policy->ioctls, first);
  for (policy::IoctlRules& rules : policy->ioctls) {
    if (rules.allowed_by) keep(*rules.allowed_by);
    if (rules.denied_by) keep(*rules.denied_by);
    for (policy::FieldCheck& check : rules.checks) keep(check.rule);
  }
  ActivePolicy& active = active_.emplace_back(ActivePolicy{policy, {}});
  for (policy::Rate& rate : policy->rates) {
    keep(rate.rule);
    active.limiters.push_back(limiter_for(rate, previous, active));
  }
}

}  // namespace devgate::gate
