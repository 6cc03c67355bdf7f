// <linux/vfio.h>, and what it cannot give: structs without their flexible arrays, as of Linux 6.12.
#pragma once

#include <linux/vfio.h>

#include <cstdint>

namespace devgate::drivers::vfio {

// VFIO_TYPE1_NESTING_IOMMU, which newer headers lack.
inline constexpr uint64_t kNestingIommu = 6;

// Older headers lack the padding.
struct DeviceInfo {
  uint32_t argsz;
  uint32_t flags;
  uint32_t num_regions;
  uint32_t num_irqs;
  uint32_t cap_offset;
  uint32_t pad;
};

struct DmaUnmap {
  uint32_t argsz;
  uint32_t flags;
  uint64_t iova;
  uint64_t size;
};
static_assert(sizeof(DmaUnmap) == sizeof(vfio_iommu_type1_dma_unmap));

struct IrqSet {
  uint32_t argsz;
  uint32_t flags;
  uint32_t index;
  uint32_t start;
  uint32_t count;
};
static_assert(sizeof(IrqSet) == sizeof(vfio_irq_set));

// The arguments of a hot reset and of the query about one both start with these fields.
struct HotReset {
  uint32_t argsz;
  uint32_t flags;
  uint32_t count;
};
static_assert(sizeof(HotReset) == sizeof(vfio_pci_hot_reset));

}  // namespace devgate::drivers::vfio
