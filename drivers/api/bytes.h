// How guards and hand-over routines reinterpret memory.
#pragma once

#include <algorithm>
#include <bit>
#include <cstring>
#include <span>

#include "drivers/api/backend.h"

namespace devgate::drivers {

template <class T>
std::span<std::byte> bytes_in(T& object) {
  return std::as_writable_bytes(std::span(&object, 1));
}

// If `bytes` is too short, the rest of the object is zero.
template <class T>
T copy_as(std::span<const std::byte> bytes) {
  T object{};
  std::memcpy(&object, bytes.data(), std::min(sizeof(T), bytes.size()));
  return object;
}

// Splits an access into words, since registers accept nothing wider. `access` is called with each
// piece and its offset.
template <class Access>
SysResult<> word_by_word(uint64_t offset, std::span<std::byte> data, const Access& access) {
  constexpr uint64_t kWidth = sizeof(uint32_t);
  while (!data.empty()) {
    const size_t length = std::min(data.size(), kWidth - (offset % kWidth));
    TRY(access(offset, data.first(length)));
    offset += length;
    data = data.subspan(length);
  }
  return {};
}

// Returns the argument as the driver left it.
template <class T>
SysResult<T> call_driver(DriverFile& file, uint32_t request, T argument) {
  TRY(file.ioctl(request, std::bit_cast<uint64_t>(&argument)));
  return argument;
}

}  // namespace devgate::drivers
