// One of the two drivers under comparison, with the files that the calls so far have left open.
#pragma once

#include <array>
#include <memory>
#include <string>

#include "drivers/api/backend.h"
#include "proxy/os/fd.h"
#include "tests/programs/differential/call.h"

namespace devgate::differential {

// No process has this many descriptors.
inline constexpr int kClosedDescriptor = 1 << 24;

// An mmap reads back the word at this offset from its start.
inline constexpr uint64_t kProbeOffset = 0x800;

struct GroupNode {
  std::unique_ptr<drivers::Backend> backend;
  std::string path;
};

class Side {
 public:
  Side(GroupNode group, GroupNode other_group);

  bool is_open(Slot slot) const { return files_.at(slot) != nullptr; }

  // Only an open may name an empty slot.
  Outcome perform(const Call& call);

 private:
  SysResult<int64_t> dispatch(const Call& call, std::vector<std::byte>& bytes);
  SysResult<int64_t> open(Slot slot);
  SysResult<int64_t> ioctl(const Call& call, std::vector<std::byte>& bytes);
  SysResult<int64_t> mmap(const Call& call, std::vector<std::byte>& bytes);
  int number_of(const Reference& reference) const;

  GroupNode group_;
  GroupNode other_group_;
  std::array<os::UniqueFd, kEventfds> eventfds_;
  std::array<std::unique_ptr<drivers::DriverFile>, kSlots> files_;
};

}  // namespace devgate::differential
