// Reviews of whole policies: their tables, and the rules that only a family's guard can read.
// Each policy has been found good by make_guard.
#pragma once

#include "drivers/backend.h"
#include "policy/review/amend.h"
#include "policy/review/findings.h"
#include "policy/review/gains.h"

namespace devgate::review {

// What a family knows of its guard's rules. A policy is compiled with the draft on top.
class GuardReview : public Interface {
 public:
  virtual void add_gains(const Policy& /*before*/, const Policy& /*after*/,
                         std::vector<Gain>& /*gains*/) const {}
  virtual void add_findings(const Policy& /*policy*/, std::vector<Finding>& /*findings*/) const {}
  // False if it knows of no smaller change than to remove the rule.
  virtual bool amend(const Policy& /*policy*/, const Refusal& /*refusal*/, Draft& /*draft*/) const {
    return false;
  }
  // The rules that only allow, and that no hand-over needs.
  virtual std::vector<std::string_view> permissions(const Policy& /*policy*/) const { return {}; }
};

// Both are of one profile.
std::vector<Gain> gains_between(const Policy& before, const Policy& after);
std::vector<Finding> findings_in(const Policy& policy);
// One step towards allowing it. False if no policy can help.
bool amend(const Policy& policy, const Attempt& attempt, const Refusal& refusal, Draft& draft);
std::vector<std::string_view> guard_permissions(const Policy& policy);

}  // namespace devgate::review
