// What /dev/vfio/vfio opens. Its groups keep it alive, mappings and all, after its file is closed.
#pragma once

#include <cstdint>
#include <optional>
#include <shared_mutex>
#include <vector>

#include "drivers/vfio/model/iommu_type1.h"
#include "drivers/vfio/model/pci_function.h"

namespace devgate::drivers::vfio {

// A container identifies a group by its device's recorder. It never waits for a device.
class Container {
 public:
  explicit Container(ModelHost& host) : host_(host) {}

  // The call is recorded for every attached group, or for `opener` while there is none.
  SysResult<int64_t> ioctl(Recorder& opener, uint32_t request, uint64_t argument);

  SysResult<> attach(Recorder& group);
  // Detaching the last group removes the IOMMU and its mappings.
  void detach(Recorder& group);

  bool has_iommu() const;

  // An unmap waits until this has returned.
  SysResult<> dma(Extent iovas, Access access, const CopyPiece& copy) const;

 private:
  SysResult<int64_t> dispatch(uint32_t request, uint64_t argument);
  SysResult<> set_iommu(uint64_t type);
  uint64_t mapped_pages() const { return iommu_ ? iommu_->mapped_pages() : 0; }

  ModelHost& host_;
  mutable std::shared_mutex mutex_;  // guards all below
  std::vector<Recorder*> groups_;
  std::optional<IommuType1> iommu_;
};

}  // namespace devgate::drivers::vfio
