// What a control interface's result says of the last word that it was sent.
#pragma once

#include <bit>
#include <cstdint>

namespace devgate::drivers::upmem::guard {

// How many results are read before a word counts as missed. The vendor's SDK reads 101.
inline constexpr int kMaxPolls = 256;

constexpr bool is_ready(uint64_t result) {
  return (result & 0xFF00'00FF'0000'0000) == 0xFF'0000'0000;
}

// The colour is 00 for the first word after a soft reset, and then flips with each word. A few
// wrong bits in it report a fault. The colour is compared with the previous result, since
// predicting it would mistake a missed reset for a run of acknowledgements. A chip's result after a
// reset is unknown, so the first word only has to change the result.
constexpr bool acknowledges(uint64_t before, uint64_t result, bool first_after_reset) {
  const auto colour = [](uint64_t word) { return static_cast<uint8_t>(word >> 48); };
  if (!is_ready(result)) return false;
  if (first_after_reset && colour(result) == 0x00) return result != before;
  const bool was_zero = is_ready(before) && std::popcount(colour(before)) < 4;
  return colour(result) == (was_zero ? 0xFF : 0x00);
}

}  // namespace devgate::drivers::upmem::guard
