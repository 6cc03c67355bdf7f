// vfio_iommu_type1 over a 48-bit Intel IOMMU: one container's IOVAs.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "drivers/api/model_host.h"
#include "drivers/vfio/vfio_abi.h"

namespace devgate::drivers::vfio {

class IommuType1 {
 public:
  IommuType1(ModelHost& host, bool v2) : host_(host), v2_(v2) {}

  // Whether the driver has this extension before any IOMMU is set.
  static bool offers(uint64_t extension);

  SysResult<int64_t> ioctl(uint32_t request, uint64_t argument);

  // The host memory behind these bytes, in order. EFAULT unless all of them allow `access`.
  SysResult<std::vector<Extent>> translate(Extent iovas, Access access) const;

  // Whether a mapping has lost its vaddr and not yet got a new one.
  bool awaits_vaddr() const;

  uint64_t mapped_pages() const { return mapped_pages_; }

 private:
  struct Dma {
    uint64_t iova = 0;
    uint64_t size = 0;
    uint64_t pinned_at = 0;  // where its pages were when it was mapped; a new vaddr moves none
    Access access;
    bool vaddr_invalid = false;

    uint64_t last() const { return iova + (size - 1); }
  };
  // Keyed by last byte, since a range that a caller names may end at 2^64.
  using Dmas = std::map<uint64_t, Dma>;

  SysResult<> get_info(uint64_t argument) const;
  SysResult<> map_dma(uint64_t argument);
  SysResult<> unmap_dma(uint64_t argument);
  SysResult<std::vector<Dma*>> select_for_unmap(const DmaUnmap& unmap);

  // The lowest mapping that overlaps [first, last], or null.
  Dma* find_dma(uint64_t first, uint64_t last);

  ModelHost& host_;
  bool v2_;
  Dmas dmas_;
  uint64_t mapped_pages_ = 0;
};

}  // namespace devgate::drivers::vfio
