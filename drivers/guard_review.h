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
  // False if the guard would allow less without this rule.
  virtual bool can_remove(const GuardRule& /*rule*/) const { return true; }
  // The rules that only allow, and that no hand-over needs.
  virtual std::vector<std::string_view> permissions(const Policy& /*policy*/) const { return {}; }
};

}  // namespace devgate::review
