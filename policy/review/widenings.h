// Finds widenings: requests that a second policy permits and a first one refuses.
#pragma once

#include <string>
#include <vector>

#include "policy/rules/policy.h"

namespace devgate::review {

struct Widening {
  std::string what;
  std::string example;            // a request that only the second policy allows
  Rule was_refused_by;            // the first policy's rule; a lease setting has no id
  const Value* origin = nullptr;  // where the second policy's files make the change
  bool is_certain = true;         // false if it merely could not be ruled out
  bool is_dangerous = true;
};

// Both policies must be of one profile. The family's GuardReview compares guard rules.
std::vector<Widening> widenings_in_tables(const policy::Policy& before,
                                          const policy::Policy& after);
std::vector<Widening> widenings_in_lease(const policy::Policy& before, const policy::Policy& after);

// Returns where a policy declares or removes a rule, or null if it does neither.
const Value* origin_of(const policy::Policy& policy, std::string_view id);

}  // namespace devgate::review
