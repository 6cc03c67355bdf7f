// The memory behind a BAR. Each window has its own, so no mapping can grow into the next.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "drivers/api/model_host.h"

namespace devgate::drivers::tpu {

class Bar {
 public:
  // `offsets` is its place in the device file; `windows` are offsets within it, ascending.
  Bar(ModelHost& host, Extent offsets, Access mappable, const std::vector<Extent>& windows);

  bool contains(uint64_t file_offset) const { return offsets_.contains(file_offset); }
  Extent first_window() const { return windows_.front().offsets; }

  // EPERM for more rights than the BAR has; EINVAL if `offsets` touches no window.
  SysResult<std::vector<Pages>> pages(Extent offsets, Access access);

  // The memory of the window that holds this offset within the BAR.
  SysResult<DeviceMemory*> memory_at(uint64_t offset);

 private:
  struct Window {
    Extent offsets;                        // in the device file
    std::unique_ptr<DeviceMemory> memory;  // null until first used: there are thousands
  };

  SysResult<DeviceMemory*> memory_of(Window& window);

  ModelHost& host_;
  Extent offsets_;
  Access mappable_;
  std::vector<Window> windows_;
};

}  // namespace devgate::drivers::tpu
