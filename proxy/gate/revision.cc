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

}  // namespace

void Revision::keep(Rule& rule) {
  rule.id = *texts_.emplace(rule.id).first;
  rule.reason = *texts_.emplace(rule.reason).first;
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
