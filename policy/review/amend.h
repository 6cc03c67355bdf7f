// Finds the smallest change to a policy that gets a request past one refusal.
#pragma once

#include "policy/review/attempt.h"
#include "policy/review/draft.h"

namespace devgate::review {

inline constexpr std::string_view kReasonToFillIn = "Say here why this is safe.";

// `policy` must be compiled with `draft` as its top layer. Returns false if no change helps. The
// family's GuardReview amends guard rules.
bool amend_tables(const policy::Policy& policy, const Attempt& attempt, const Refusal& refusal,
                  Draft& draft);
bool amend_windows(const policy::Policy& policy, const Attempt& attempt,
                   std::string_view refused_by, Draft& draft);

struct QuotaShortfall {
  std::string_view key;
  uint64_t needed = 0;

  policy::Limit shared_among(uint64_t devices) const;  // the least per device that is enough
};

// Returns nothing unless the refusal came from a quota.
std::optional<QuotaShortfall> shortfall_of(const policy::Policy& policy, const Refusal& refusal);

}  // namespace devgate::review
