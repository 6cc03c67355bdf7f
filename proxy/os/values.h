// Whole values at an offset of a file, such as /proc/PID/mem. A short transfer gives EFAULT.
#pragma once

#include "policy/base/cast.h"
#include "proxy/os/files.h"

namespace devgate::os {

template <class T>
SysResult<T> read_value(int descriptor, uint64_t offset) {
  T value{};
  if (TRY(read_at(descriptor, offset, bytes_of(value))) != sizeof(T)) return fail(EFAULT);
  return value;
}

template <class T>
SysResult<> write_value(int descriptor, uint64_t offset, const T& value) {
  if (TRY(write_at(descriptor, offset, bytes_of(value))) != sizeof(T)) return fail(EFAULT);
  return {};
}

}  // namespace devgate::os
