// Takes control-interface words apart.
#pragma once

#include <cstdint>
#include <initializer_list>

namespace devgate::drivers::upmem::model {

constexpr uint8_t byte_of(uint64_t word, unsigned index) {
  return static_cast<uint8_t>(word >> (8 * index));
}

// Whether `word` is `pattern` everywhere but in the bits of `operands`.
constexpr bool matches(uint64_t word, uint64_t pattern, uint64_t operands) {
  return (word & ~operands) == pattern;
}

// The number whose bits, lowest first, lie at these positions.
constexpr uint32_t gather(uint64_t word, std::initializer_list<unsigned> positions) {
  uint32_t number = 0;
  unsigned next = 0;
  for (const unsigned position : positions) {
    number |= static_cast<uint32_t>(word >> position & 1) << next++;
  }
  return number;
}

constexpr bool is_soft_reset(uint64_t word) { return matches(word, 0x01FF'0000'0000'FF00, 0xFF); }

}  // namespace devgate::drivers::upmem::model
