#pragma once

#include "drivers/api/backend.h"
#include "policy/review/amend.h"
#include "policy/review/findings.h"
#include "policy/review/widenings.h"

namespace devgate::review {

// What a family knows of its guard's rules. A policy is compiled with the draft on top.
class GuardReview : public drivers::Interface {
 public:
  virtual void add_widenings(const policy::Policy& /*before*/, const policy::Policy& /*after*/,
                             std::vector<Widening>& /*widenings*/) const {}
  virtual void add_findings(const policy::Policy& /*policy*/,
                            std::vector<Finding>& /*findings*/) const {}
  // False if it knows of no smaller change than to remove the rule.
  virtual bool amend(const policy::Policy& /*policy*/, const Refusal& /*refusal*/,
                     Draft& /*draft*/) const {
    return false;
  }
  // False if the guard would allow less without this rule.
  virtual bool can_remove(const policy::GuardRule& /*rule*/) const { return true; }
  // The rules that only allow, and that no hand-over needs.
  virtual std::vector<std::string_view> permissions(const policy::Policy& /*policy*/) const {
    return {};
  }
};

}  // namespace devgate::review
