#include "proxy/gate/revision.h"

namespace devgate {
namespace {

// So that a reload gives no rule a fresh burst.
std::shared_ptr<Pace> pace_for(const Rate& rate, const Terms* previous) {
  for (size_t index = 0; previous != nullptr && index < previous->paces.size(); ++index) {
    const Rate& before = previous->policy->rates[index];
    if (before.rule.id == rate.rule.id && before.period == rate.period) {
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

void Revision::add(const Policy& wanted, const Policy& first, const Terms* previous) {
  const auto policy = std::make_shared<Policy>();
  policy->ioctls = wanted.ioctls;
  policy->rates = wanted.rates;
  policy->quota = wanted.quota;
  for (size_t index = 0; index < policy->ioctls.size(); ++index) {
    IoctlRules& rules = policy->ioctls[index];
    if (rules.reachable() && !first.ioctls[index].reachable()) {
      rules.allowed_by.reset();
      rules.denied_by = first.ioctls[index].denied_by;
    }
    if (rules.allowed_by) keep(*rules.allowed_by);
    if (rules.denied_by) keep(*rules.denied_by);
    for (FieldCheck& check : rules.checks) keep(check.rule);
  }
  Terms& terms = terms_.emplace_back(Terms{policy, {}});
  for (Rate& rate : policy->rates) {
    keep(rate.rule);
    terms.paces.push_back(pace_for(rate, previous));
  }
}

}  // namespace devgate
