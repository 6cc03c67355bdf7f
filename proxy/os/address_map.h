// What is mapped where in another process, read through its /proc/PID/maps.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "policy/base/access.h"
#include "policy/base/extent.h"
#include "proxy/os/files.h"

namespace devgate::os {

// PROCMAP_QUERY, which older headers lack.
inline constexpr uint32_t kProcmapQuery = 0xC0686611;

struct Area {
  Extent addresses;
  Access access;
  bool executable = false;
  bool shared = false;
  FileId file;  // zero for anonymous memory
  uint64_t file_offset = 0;
  bool aio_ring = false;
  bool system_v = false;  // its inode number is then a shmid, which a memfd's can equal

  int protection() const;
  Area clipped_to(Extent bounds) const;
};

inline bool names_system_v(std::string_view name) { return name.starts_with("/SYSV"); }

// The whole areas that overlap `range`, in order.
SysResult<std::vector<Area>> areas_in(int maps, Extent range);

// Like `areas_in`, but clipped to `range`. Gives EFAULT unless the areas cover all of it.
SysResult<std::vector<Area>> areas_covering(int maps, Extent range);

// How many bytes from the start of `range` allow that access.
SysResult<uint64_t> accessible_length(int maps, Extent range, Access access);

// What only /proc/PID/smaps says of an area.
struct AreaDetails {
  uint64_t page_size = kPageSize;
  uint64_t protection_key = 0;
  std::string flags;  // VmFlags

  bool has(std::string_view flag) const { return flags.find(flag) != std::string::npos; }
};

// This is slow, since the kernel walks the page tables of every area up to `address`.
SysResult<AreaDetails> details_at(int smaps, uint64_t address);

}  // namespace devgate::os
