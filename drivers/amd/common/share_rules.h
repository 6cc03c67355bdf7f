// A policy's `guard` rules for a GPU. docs/devices/amd.md says what each does.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "policy/rules/policy.h"

namespace devgate::drivers::amd {

inline constexpr uint64_t kMaxPriority = 15;
inline constexpr uint64_t kMaxMaskBits = 1024;  // the driver ignores any more

struct Selection {
  Rule rule;
  std::vector<std::string> names;
  std::vector<std::string> gfxips;
};

struct ComputeUnitSplit {
  Rule rule;
  uint64_t first = 0;
  uint64_t count = 0;  // for each seat
};

struct ShareRules {
  std::vector<Selection> selections;
  std::optional<ComputeUnitSplit> division;
  uint64_t max_priority = kMaxPriority;
  std::optional<Rule> priority_rule;  // the rule that sets max_priority
  std::optional<Rule> same_address;
};

Result<ShareRules> read_share_rules(const policy::Policy& policy);

}  // namespace devgate::drivers::amd
