// Length arithmetic that cannot wrap.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>

namespace devgate {

inline constexpr uint64_t kPageSize = 4096;

constexpr std::optional<uint64_t> checked_add(uint64_t a, uint64_t b) {
  uint64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) return std::nullopt;
  return sum;
}

constexpr std::optional<uint64_t> checked_multiply(uint64_t a, uint64_t b) {
  uint64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product)) return std::nullopt;
  return product;
}

constexpr bool page_aligned(uint64_t value) { return value % kPageSize == 0; }
constexpr uint64_t page_floor(uint64_t value) { return value - (value % kPageSize); }

constexpr std::optional<uint64_t> page_ceiling(uint64_t value) {
  const auto padded = checked_add(value, kPageSize - 1);
  if (!padded) return std::nullopt;
  return page_floor(*padded);
}

// The half-open range [start, end).
struct Extent {
  uint64_t start = 0;
  uint64_t end = 0;

  // Empty if start + length wraps.
  static constexpr std::optional<Extent> of(uint64_t start, uint64_t length) {
    const auto end = checked_add(start, length);
    if (!end) return std::nullopt;
    return Extent{start, *end};
  }

  constexpr uint64_t length() const { return end - start; }
  constexpr bool empty() const { return end <= start; }
  constexpr bool contains(uint64_t point) const { return start <= point && point < end; }
  constexpr bool contains(Extent inner) const { return start <= inner.start && inner.end <= end; }
  constexpr bool overlaps(Extent other) const { return !clipped_to(other).empty(); }

  constexpr Extent clipped_to(Extent bounds) const {
    const uint64_t first = std::max(start, bounds.start);
    return {first, std::max(first, std::min(end, bounds.end))};
  }

  bool operator==(const Extent&) const = default;
};

std::string describe(Extent offsets);

}  // namespace devgate
