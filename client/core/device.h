// An open file, and its ioctls.
#pragma once

#include "client/core/connection.h"

namespace devgate::library {

// Both transports get the same limits, so that a program behaves alike on either.
Status check_buffers(const void* data, size_t size, const devgate_nested* nested, size_t count);

inline Status run_ioctl(const Handle& file, const Ioctl& call, int64_t* result) {
  int64_t returned = 0;
  RETURN_IF_FAILED(file.transport().ioctl(file.number(), call, returned));
  if (result) *result = returned;
  return nullptr;
}

}  // namespace devgate::library

// NOLINTNEXTLINE(readability-identifier-naming)
struct devgate_device : devgate::library::Object<devgate::library::Handle> {};
