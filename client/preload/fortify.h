// For the versions of libc's functions that _FORTIFY_SOURCE selects.
#pragma once

#include <cstddef>

namespace devgate::preload {

[[noreturn]] void report_overflow() __asm__("__chk_fail");

// Returns `size`, and aborts as libc would if the caller's buffer has less `room`.
inline size_t within(size_t room, size_t size) {
  if (size > room) report_overflow();
  return size;
}

}  // namespace devgate::preload
