// What one policy permits that another refuses.
#pragma once

#include <string>
#include <vector>

#include "policy/policy.h"

namespace devgate::review {

struct Gain {
  std::string what;
  std::string example;            // a request that only the second policy allows
  Rule was_refused_by;            // in the first; it has no id if that is no rule but a lease term
  const Value* origin = nullptr;  // of the change, in the second policy's files
  bool is_certain = true;         // else it could only not be ruled out
  bool is_dangerous = true;
};

// Both are of one profile. Guard rules are left to drivers/review.h.
std::vector<Gain> gains_in_tables(const Policy& before, const Policy& after);
std::vector<Gain> gains_in_lease(const Policy& before, const Policy& after);

// Where a policy states or removes a rule. Null if it does neither.
const Value* origin_of(const Policy& policy, std::string_view id);

}  // namespace devgate::review
