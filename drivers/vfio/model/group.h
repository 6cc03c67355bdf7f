// One open of an IOMMU group that holds a single device. The device's files keep it open.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>

#include "drivers/vfio/model/container.h"
#include "drivers/vfio/model/pci_device.h"

namespace devgate::drivers::vfio {

class Group {
 public:
  // EBUSY while the group is open already.
  static SysResult<std::shared_ptr<Group>> open(ModelHost& host, PciDevice& device);

  Group(ModelHost& host, PciDevice& device) : host_(host), device_(device) {}
  Group(const Group&) = delete;
  Group& operator=(const Group&) = delete;
  ~Group();

  PciDevice& device() const { return device_; }

  SysResult<> get_status(uint64_t argument);
  SysResult<> set_container(uint64_t argument);
  SysResult<> unset_container();

  // `argument` is the address of the device's name. Each success needs one `close_device`.
  SysResult<> open_device(uint64_t argument);
  void close_device();

 private:
  ModelHost& host_;
  PciDevice& device_;
  std::mutex mutex_;  // guards all below
  std::shared_ptr<Container> container_;
  uint64_t device_files_ = 0;
};

}  // namespace devgate::drivers::vfio
