// A test for zeros, for models that do not store pages of zeros.
#pragma once

#include <algorithm>
#include <array>
#include <cstring>
#include <span>

#include "policy/base/extent.h"

namespace devgate::drivers {

// Compares page by page, since memcmp is the fastest scan and one page of zeros stays in cache.
inline bool all_zeros(std::span<const std::byte> bytes) {
  alignas(64) static constexpr std::array<std::byte, kPageSize> kZeros{};
  for (size_t done = 0; done < bytes.size(); done += kPageSize) {
    const size_t length = std::min(kPageSize, bytes.size() - done);
    if (std::memcmp(&bytes[done], kZeros.data(), length) != 0) return false;
  }
  return true;
}

}  // namespace devgate::drivers
