// A buffer in the worker whose address is passed to a driver.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "policy/base/result.h"
#include "proxy/os/mapping.h"

namespace devgate::gate {

class DriverBuffer {
 public:
  // With `guard_page`, a driver that copies more than the profile says gets EFAULT and touches
  // nothing else. The caller must fill the buffer. Its address is never null.
  static SysResult<DriverBuffer> make(size_t size, bool guard_page);

  DriverBuffer() = default;
  DriverBuffer(DriverBuffer&&) noexcept = default;
  DriverBuffer& operator=(DriverBuffer&&) noexcept = default;
  DriverBuffer(const DriverBuffer&) = delete;
  DriverBuffer& operator=(const DriverBuffer&) = delete;
  ~DriverBuffer();

  std::span<std::byte> bytes() const { return bytes_; }

 private:
  std::vector<std::byte> heap_;
  std::optional<os::Mapping> guarded_;
  std::span<std::byte> bytes_;
};

}  // namespace devgate::gate
