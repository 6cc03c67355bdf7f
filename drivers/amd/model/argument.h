// How both nodes copy an ioctl's argument.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <vector>

#include "drivers/api/bytes.h"
#include "drivers/api/model_host.h"

namespace devgate::drivers::amd::model {

inline constexpr uint32_t kCopiedIn = 1U << 30;
inline constexpr uint32_t kCopiedOut = 1U << 31;

// The size comes from the caller's `request`. Fields beyond it read as zero, and the argument is
// copied back even when the handler fails.
template <class Args, class Handler>
SysResult<> with_argument(ModelHost& host, uint32_t request, uint32_t direction, uint64_t address,
                          const Handler& handler) {
  std::vector<std::byte> bytes((request >> 16) & 0x3fff);
  if (bytes.empty()) {
    Args zeros;
    return handler(zeros);
  }
  if (direction & kCopiedIn) TRY(host.copy_from_user(bytes, address));
  auto args = copy_as<Args>(bytes);
  const SysResult<> outcome = handler(args);
  std::memcpy(bytes.data(), &args, std::min(sizeof(args), bytes.size()));
  if (direction & kCopiedOut) TRY(host.copy_to_user(address, bytes));
  return outcome;
}

}  // namespace devgate::drivers::amd::model
