// Sets of 64-bit values, in the one form that lets a seccomp rule say "this, but not that": a rule
// can compare each argument only once.
#pragma once

#include <cstdint>
#include <vector>

namespace devgate::runtime {

// The values that have `bits` under `mask`.
struct BitPattern {
  uint64_t mask = 0;
  uint64_t bits = 0;

  bool holds(uint64_t value) const { return (value & mask) == bits; }
  bool operator==(const BitPattern&) const = default;
};

using BitPatterns = std::vector<BitPattern>;

inline BitPattern exactly(uint64_t value) { return {~uint64_t{0}, value}; }

inline BitPatterns without(const BitPatterns& patterns, BitPattern unwanted) {
  BitPatterns left;
  for (BitPattern pattern : patterns) {
    if (((pattern.bits ^ unwanted.bits) & pattern.mask & unwanted.mask) != 0) {
      left.push_back(pattern);
      continue;
    }
    // This adds one pattern for each bit that can be the first to differ.
    for (uint64_t bit = uint64_t{1} << 63U; bit != 0; bit >>= 1U) {
      if ((unwanted.mask & ~pattern.mask & bit) == 0) continue;
      pattern.mask |= bit;
      left.push_back({pattern.mask, pattern.bits | (~unwanted.bits & bit)});
      pattern.bits |= unwanted.bits & bit;
    }
  }
  return left;
}

}  // namespace devgate::runtime
