// The shape of an argument on its way to a driver.
#pragma once

#include <cstring>

#include "policy/ioctl.h"
#include "proxy/os/cast.h"

namespace devgate {

inline const Tail* tail_of(const Ioctl& ioctl, std::span<const std::byte> fixed) {
  for (const Tail& tail : ioctl.tails) {
    if (!tail.flags || (tail.flags->load(fixed) & tail.flag) != 0) return &tail;
  }
  return nullptr;
}

// The gate has checked these counts, and sized its copy by them.
inline uint64_t length_of(const Ioctl& ioctl, uint64_t address) {
  if (ioctl.argument == Argument::kDeviceName) return std::strlen(pointer_to<char>(address)) + 1;
  const std::span<const std::byte> fixed(pointer_to<std::byte>(address), ioctl.size);
  if (ioctl.argsz) return ioctl.argsz->load(fixed);
  if (const Tail* tail = tail_of(ioctl, fixed)) {
    return ioctl.size + (tail->count.load(fixed) * tail->element_size);
  }
  if (!ioctl.output) return ioctl.size;
  const Output& output = *ioctl.output;
  return ioctl.size +
         (output.count ? output.count->load(fixed) * output.element_size : output.least);
}

}  // namespace devgate
