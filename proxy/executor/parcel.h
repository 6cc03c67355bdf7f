// An ioctl's argument on its way to an executor and back. The profile says what it consists of.
#pragma once

#include <vector>

#include "policy/ioctl.h"
#include "proxy/executor/link.h"

namespace devgate::executor {

class Parcel {
 public:
  // `argument` is as for DriverFile::ioctl. It is copied to the lane, with the executor's addresses
  // and descriptors in place of the worker's.
  static SysResult<Parcel> pack(const Ioctl& ioctl, uint64_t argument, Link::Lane& lane,
                                const std::shared_ptr<Link>& link);

  uint64_t argument() const { return argument_; }

  // Copies back what the driver has left there.
  void unpack();

 private:
  struct Copy {
    std::span<std::byte> original;
    std::span<std::byte> in_lane;
  };

  Parcel(Link::Lane& lane, uint64_t argument) : lane_(&lane), argument_(argument) {}

  SysResult<uint64_t> add(uint64_t address, uint64_t length);  // gives the executor's address
  void swap(const Field& field, uint64_t value);
  SysResult<uint64_t> lend(uint64_t number, const DescriptorIn& descriptor,
                           const std::shared_ptr<Link>& link);

  Link::Lane* lane_;
  uint64_t argument_;
  uint64_t used_ = 0;
  std::vector<Copy> copies_;  // the argument itself comes first
  std::vector<Field> swapped_;
  std::vector<Remote> descriptors_;
};

}  // namespace devgate::executor
