// Finds likely mistakes in a policy that compiles.
#pragma once

#include <string>
#include <vector>

#include "policy/rules/policy.h"

namespace devgate::review {

enum class Severity : uint8_t { kNote, kWarning, kError };

struct FindingKind {
  std::string_view id;
  Severity severity = Severity::kWarning;
  std::string_view summary;
};

inline constexpr FindingKind kInvalid{"invalid", Severity::kError, "The file cannot be used."};
inline constexpr FindingKind kUndoes{"undoes", Severity::kError, "One rule undoes another."};
inline constexpr FindingKind kPastMmap{"past-mmap", Severity::kWarning,
                                       "pwrite reaches what mmap may not."};
inline constexpr FindingKind kDangerous{"dangerous", Severity::kWarning,
                                        "A permission that the default policy withholds is on."};
inline constexpr FindingKind kNeverMatches{"never-matches", Severity::kWarning,
                                           "The rule decides no request."};
inline constexpr FindingKind kMissingQuota{"missing-quota", Severity::kWarning,
                                           "A quota is not stated, so it is zero."};
inline constexpr FindingKind kUncleared{
    "uncleared", Severity::kNote, "The hand-over does not clear all that a tenant may write."};

struct Finding {
  const FindingKind* kind = nullptr;
  const Value* origin = nullptr;
  std::string message;
};

// Guard rules are not covered. The family's GuardReview checks them.
std::vector<Finding> findings_in_tables(const policy::Policy& policy);

}  // namespace devgate::review
