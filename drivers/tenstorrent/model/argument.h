// The driver's ways of reading an ioctl's argument and answering in it.
#pragma once

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <span>

#include "drivers/api/model_host.h"

namespace devgate::drivers::tenstorrent::model {

class Argument {
 public:
  Argument(ModelHost& host, uint64_t address) : host_(host), address_(address) {}

  template <class T>
  SysResult<T> read() const {
    return copy_in<T>(host_, address_);
  }

  // Reads only the input part, and leaves the output part zero.
  template <class T>
  SysResult<T> read_in() const {
    T value{};
    value.in = TRY(read<decltype(value.in)>());
    return value;
  }

  template <class T>
  SysResult<T> read_with_argsz() const {
    const T value = TRY(read<T>());
    if (value.argsz != sizeof(T) || value.flags != 0) return fail(EINVAL);
    return value;
  }

  SysResult<> write(uint64_t offset, std::span<const std::byte> bytes) const {
    const auto address = checked_add(address_, offset);
    if (!address) return fail(EFAULT);
    if (bytes.empty()) return {};
    return host_.copy_to_user(*address, bytes);
  }

  SysResult<> clear(uint64_t offset, uint64_t length) const {
    static constexpr std::array<std::byte, kPageSize> kZeros{};
    for (uint64_t done = 0; done < length; done += kPageSize) {
      TRY(write(offset + done, std::span(kZeros).first(std::min(kPageSize, length - done))));
    }
    return {};
  }

  template <class T>
  SysResult<> write_out(const T& value, uint64_t most = sizeof(T)) const {
    const auto bytes = std::as_bytes(std::span(&value.out, 1));
    return write(offsetof(T, out), bytes.first(std::min(most, bytes.size())));
  }

  // The caller says how long its output is, and all of that is written.
  template <class T>
  SysResult<> write_sized_out(const T& value) const {
    TRY(clear(offsetof(T, out), value.in.output_size_bytes));
    return write_out(value, value.in.output_size_bytes);
  }

 private:
  ModelHost& host_;
  uint64_t address_;
};

}  // namespace devgate::drivers::tenstorrent::model
