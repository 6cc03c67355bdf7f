// Measures how much of a driver's interface a policy allows.
#pragma once

#include <map>
#include <string_view>
#include <tuple>

#include "policy/rules/policy.h"

namespace devgate::review {

struct RegionCoverage {
  struct Part {
    uint64_t windows = 0;
    uint64_t bytes = 0;
  };

  uint64_t readable = 0;
  uint64_t writable = 0;
  uint64_t direct = 0;
  std::map<std::tuple<std::string_view, std::string_view, std::string_view>, Part>
      parts;  // by rule, mode and access
};

RegionCoverage coverage_of(const policy::Policy& policy, size_t region);
size_t reachable_ioctls(const policy::Policy& policy);

}  // namespace devgate::review
