// The chip's one page table. It holds extents, so a mapping costs the same whatever its size.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "policy/base/extent.h"
#include "policy/base/result.h"

namespace devgate::drivers::tpu {

class PageTable {
 public:
  static constexpr uint64_t kEntries = 0x2'0000;
  static constexpr uint64_t kPagesPerEntry = 512;

  // EINVAL for a bad size or range; EBUSY if any page of it is mapped already.
  SysResult<> map(uint64_t host_address, uint64_t device_address, uint64_t size);

  // If the range has a hole, this removes the mapped pages and then fails with ENOENT.
  SysResult<> unmap(uint64_t device_address, uint64_t size);

  void clear();

  // The host memory behind these bytes, in order. EFAULT unless all of them are mapped.
  SysResult<std::vector<Extent>> translate(Extent device) const;

  uint64_t mapped_pages() const { return mapped_bytes_ / kPageSize; }

 private:
  struct Mapping {
    Extent device;
    uint64_t host_address = 0;

    uint64_t host_address_of(uint64_t device_address) const {
      return host_address + (device_address - device.start);
    }
  };

  void insert(Mapping mapping);

  // The lowest mapping that overlaps `device`, or null.
  const Mapping* first_within(Extent device) const;

  std::map<uint64_t, Mapping> by_end_;
  uint64_t mapped_bytes_ = 0;
};

}  // namespace devgate::drivers::tpu
