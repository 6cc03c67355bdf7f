#include "drivers/vfio/model/iommu_type1.h"

#include <algorithm>
#include <array>
#include <limits>

#include "drivers/vfio/model/argument.h"

namespace devgate::drivers::vfio {
namespace {

constexpr uint64_t kDmaEntryLimit = 65535;
constexpr uint64_t kPageSizes = kPageSize | (2ULL << 20) | (1ULL << 30);
constexpr uint64_t kMaxDirtyBitmapSize = 256ULL << 20;

// The driver accepts a range that ends here, but its sum wraps, and so it finds no mapping in it.
constexpr uint64_t kLastByte = std::numeric_limits<uint64_t>::max();

// The hole is where x86 takes its message-signalled interrupts.
constexpr std::array kUsableIovas{Extent{.start = 0, .end = 0xfee0'0000},
                                  Extent{.start = 0xfef0'0000, .end = 1ULL << 48}};

bool is_usable(uint64_t first, uint64_t last) {
  return std::ranges::any_of(
      kUsableIovas, [=](Extent range) { return range.contains(first) && range.contains(last); });
}

// The last byte of a run of whole pages.
SysResult<uint64_t> last_byte(uint64_t start, uint64_t size) {
  if (size == 0 || !page_aligned(start) || !page_aligned(size)) return fail(EINVAL);
  const auto last = checked_add(start, size - 1);
  if (!last) return fail(EINVAL);
  return *last;
}

}  // namespace

bool IommuType1::offers(uint64_t extension) {
  return extension == VFIO_TYPE1_IOMMU || extension == VFIO_TYPE1v2_IOMMU ||
         extension == kNestingIommu || extension == VFIO_UNMAP_ALL;
}

SysResult<int64_t> IommuType1::ioctl(uint32_t request, uint64_t argument) {
  switch (request) {
    case VFIO_CHECK_EXTENSION:
      return offers(argument) || argument == VFIO_UPDATE_VADDR ? 1 : 0;
    case VFIO_IOMMU_GET_INFO:
      TRY(get_info(argument));
      return 0;
    case VFIO_IOMMU_MAP_DMA:
      TRY(map_dma(argument));
      return 0;
    case VFIO_IOMMU_UNMAP_DMA:
      TRY(unmap_dma(argument));
      return 0;
    default:
      return fail(ENOTTY);
  }
}

SysResult<std::vector<Extent>> IommuType1::translate(Extent iovas, Access access) const {
  std::vector<Extent> pieces;
  for (auto next = dmas_.lower_bound(iovas.start); !iovas.empty(); ++next) {
    if (next == dmas_.end()) return fail(EFAULT);
    const Dma& dma = next->second;
    if (dma.iova > iovas.start || !dma.access.covers(access)) return fail(EFAULT);
    const Extent part = iovas.clipped_to({.start = dma.iova, .end = dma.iova + dma.size});
    const uint64_t host = dma.pinned_at + (part.start - dma.iova);
    pieces.push_back({.start = host, .end = host + part.length()});
    iovas.start = part.end;
  }
  return pieces;
}

bool IommuType1::awaits_vaddr() const {
  return std::ranges::any_of(dmas_, [](const auto& entry) { return entry.second.vaddr_invalid; });
}

SysResult<> IommuType1::get_info(uint64_t argument) const {
  auto info = TRY(copy_in_argsz<vfio_iommu_type1_info>(
      host_, argument, offsetof(vfio_iommu_type1_info, cap_offset)));
  const uint32_t room = info.argsz;
  info.flags = VFIO_IOMMU_INFO_PGSIZES | VFIO_IOMMU_INFO_CAPS;
  info.iova_pgsizes = kPageSizes;

  std::vector<uint64_t> ranges{kUsableIovas.size()};
  for (const Extent range : kUsableIovas) ranges.insert(ranges.end(), {range.start, range.end - 1});
  CapabilityChain chain(sizeof(info));
  chain.add(VFIO_IOMMU_TYPE1_INFO_CAP_MIGRATION, {0, kPageSize, kMaxDirtyBitmapSize});
  chain.add(VFIO_IOMMU_TYPE1_INFO_DMA_AVAIL, {kDmaEntryLimit - dmas_.size()});
  chain.add(VFIO_IOMMU_TYPE1_INFO_CAP_IOVA_RANGE, ranges);
  TRY(chain.copy_out_after(host_, argument, info));
  return copy_out_at_most(host_, argument, info, room);
}

SysResult<> IommuType1::map_dma(uint64_t argument) {
  constexpr uint32_t kRights = VFIO_DMA_MAP_FLAG_READ | VFIO_DMA_MAP_FLAG_WRITE;
  const auto map = TRY(copy_in_argsz<vfio_iommu_type1_dma_map>(host_, argument));
  const bool set_vaddr = map.flags == VFIO_DMA_MAP_FLAG_VADDR;
  if (!set_vaddr && (map.flags == 0 || (map.flags & ~kRights) != 0)) return fail(EINVAL);
  if (!page_aligned(map.vaddr)) return fail(EINVAL);
  const uint64_t last = TRY(last_byte(map.iova, map.size));
  TRY(last_byte(map.vaddr, map.size));

  Dma* found = find_dma(map.iova, last);
  if (set_vaddr) {
    if (found == nullptr) return fail(ENOENT);
    if (!found->vaddr_invalid || found->iova != map.iova || found->size != map.size) {
      return fail(EINVAL);
    }
    found->vaddr_invalid = false;
    return {};
  }
  if (found != nullptr) return fail(EEXIST);
  if (dmas_.size() == kDmaEntryLimit) return fail(ENOSPC);
  if (!is_usable(map.iova, last)) return fail(EINVAL);
  if (!host_range_is_mapped(host_, map.vaddr, map.size)) return fail(EFAULT);

  const Access access{.read = (map.flags & VFIO_DMA_MAP_FLAG_READ) != 0,
                      .write = (map.flags & VFIO_DMA_MAP_FLAG_WRITE) != 0};
  dmas_[last] = {.iova = map.iova, .size = map.size, .pinned_at = map.vaddr, .access = access};
  mapped_pages_ += map.size / kPageSize;
  return {};
}

SysResult<> IommuType1::unmap_dma(uint64_t argument) {
  auto unmap = TRY(copy_in_argsz<DmaUnmap>(host_, argument));
  // Asking for the dirty bitmap fails too, because nothing here starts to track dirty pages.
  if ((unmap.flags & ~uint32_t{VFIO_DMA_UNMAP_FLAG_ALL | VFIO_DMA_UNMAP_FLAG_VADDR}) != 0) {
    return fail(EINVAL);
  }
  const bool vaddr_only = (unmap.flags & VFIO_DMA_UNMAP_FLAG_VADDR) != 0;
  const auto selected = TRY(select_for_unmap(unmap));
  if (vaddr_only && std::ranges::any_of(selected, &Dma::vaddr_invalid)) return fail(EINVAL);

  unmap.size = 0;
  for (Dma* dma : selected) {
    unmap.size += dma->size;
    if (vaddr_only) {
      dma->vaddr_invalid = true;  // its bytes are reported, yet the device still reaches them
    } else {
      mapped_pages_ -= dma->size / kPageSize;
      dmas_.erase(dma->last());
    }
  }
  return copy_out(host_, argument, unmap);
}

auto IommuType1::select_for_unmap(const DmaUnmap& unmap) -> SysResult<std::vector<Dma*>> {
  const bool all = (unmap.flags & VFIO_DMA_UNMAP_FLAG_ALL) != 0;
  if (all && (unmap.iova != 0 || unmap.size != 0)) return fail(EINVAL);
  const uint64_t last = all ? kLastByte : TRY(last_byte(unmap.iova, unmap.size));

  std::vector<Dma*> selected;
  for (auto next = dmas_.lower_bound(unmap.iova); next != dmas_.end(); ++next) {
    if (next->second.iova > last) break;
    selected.push_back(&next->second);
  }
  if (selected.empty()) return selected;

  // No mapping is ever split. Version 2 refuses; version 1 goes by each mapping's first page.
  const bool starts_inside = selected.front()->iova < unmap.iova;
  if (v2_ && (starts_inside || selected.back()->last() > last)) return fail(EINVAL);
  if (starts_inside || (!all && last == kLastByte)) selected.clear();
  return selected;
}

IommuType1::Dma* IommuType1::find_dma(uint64_t first, uint64_t last) {
  if (last == kLastByte) return nullptr;
  const auto next = dmas_.lower_bound(first);
  return next == dmas_.end() || next->second.iova > last ? nullptr : &next->second;
}

}  // namespace devgate::drivers::vfio
