// How a case ends.
#pragma once

#include <cstdint>
#include <string>

#include "policy/result.h"

namespace devgate::selftest {

enum class Grade : uint8_t { kPassed, kFailed, kSkipped };

// The remark goes into the report, so it never holds what was read from a device's memory.
struct Setback {
  Grade grade = Grade::kFailed;
  std::string remark;
};

template <class T = void>
using Outcome = tl::expected<T, Setback>;

// The outcome of a whole case. A pass says what it has shown.
using Finding = Outcome<std::string>;

inline tl::unexpected<Setback> failed(std::string remark) {
  return tl::unexpected(Setback{Grade::kFailed, std::move(remark)});
}

inline tl::unexpected<Setback> skipped(std::string remark) {
  return tl::unexpected(Setback{Grade::kSkipped, std::move(remark)});
}

}  // namespace devgate::selftest
