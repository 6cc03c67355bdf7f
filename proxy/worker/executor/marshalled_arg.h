// An ioctl's argument on its way to an executor and back. The profile says what it consists of.
#pragma once

#include <vector>

#include "proxy/worker/executor/link.h"
#include "proxy/worker/gate/forwarded.h"

namespace devgate::executor {

class MarshalledArg {
 public:
  // Copies the argument to the lane, with the executor's addresses and descriptors in place of the
  // worker's.
  static SysResult<MarshalledArg> pack(const gate::Forwarded& call, Link::Lane& lane,
                                       const std::shared_ptr<Link>& link);

  uint64_t argument() const { return argument_; }

  // Copies the driver's output back from the lane.
  void unpack();

 private:
  struct Copy {
    std::span<std::byte> original;
    std::span<std::byte> in_lane;
  };

  explicit MarshalledArg(Link::Lane& lane) : lane_(&lane) {}

  SysResult<uint64_t> add(std::span<std::byte> original);  // returns the executor's address
  void swap(const policy::Place& place, uint64_t value);

  Link::Lane* lane_;
  uint64_t argument_ = 0;
  uint64_t used_ = 0;
  std::vector<Copy> copies_;  // the argument itself comes first
  std::vector<policy::Place> swapped_;
  std::vector<Remote> descriptors_;
};

}  // namespace devgate::executor
