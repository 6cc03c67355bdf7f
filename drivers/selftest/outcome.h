// How a case ends.
#pragma once

#include <cstdint>
#include <string>

#include "policy/base/result.h"

namespace devgate::selftest {

enum class Verdict : uint8_t { kPassed, kFailed, kSkipped };

// The remark goes into the report, so it never holds what was read from a device's memory.
struct SkipOrFailure {
  Verdict verdict = Verdict::kFailed;
  std::string remark;
};

template <class T = void>
using Outcome = tl::expected<T, SkipOrFailure>;

// The outcome of a whole case. A pass says what it has shown.
using CaseResult = Outcome<std::string>;

inline tl::unexpected<SkipOrFailure> failed(std::string remark) {
  return tl::unexpected(SkipOrFailure{Verdict::kFailed, std::move(remark)});
}

inline tl::unexpected<SkipOrFailure> skipped(std::string remark) {
  return tl::unexpected(SkipOrFailure{Verdict::kSkipped, std::move(remark)});
}

}  // namespace devgate::selftest
