// mmap: which offsets a file may map, and where accesses through such a mapping go.
#include "drivers/tenstorrent/model/driver.h"

namespace devgate::drivers::tenstorrent::model {

SysResult<View> Driver::mmap(FileId file, Extent offsets) {
  const Lock lock(mutex_);
  View view = TRY(find_view(file, offsets));
  view.revocations_before = revocations_;
  if (view.window != nullptr) owners_.add_mapping(view.window->id);
  return view;
}

void Driver::munmap(const View& view) {
  const Lock lock(mutex_);
  if (view.window != nullptr && view.revocations_before == revocations_) {
    owners_.remove_mapping(view.window->id);
  }
}

SysResult<> Driver::access(const View& view, uint64_t offset, Transfer transfer) {
  const auto range = Extent::of(offset, transfer.size());
  if (!range || range->end > view.offsets.length()) return fail(EFAULT);
  if (range->empty()) return {};
  offset += view.offsets.start;
  const Lock lock(mutex_);
  if (view.buffer != nullptr) {
    transfer.apply_to(std::as_writable_bytes(view.buffer->words()).subspan(offset));
  } else if (view.revocations_before != revocations_) {
    return fail(EFAULT);
  } else if (view.window != nullptr) {
    card_.access_window(*view.window, offset, transfer);
  } else {
    card_.access_bar(view.bar, offset, transfer);
  }
  return {};
}

// Only memory can be shown as pages: a register needs the model to see each access.
SysResult<std::vector<Pages>> Driver::pages(FileId file, Extent offsets) {
  const Lock lock(mutex_);
  const View view = TRY(find_view(file, offsets));
  if (view.buffer != nullptr) {
    return std::vector<Pages>{{offsets, view.buffer->descriptor(), view.offsets.start}};
  }
  if (view.window == nullptr) return fail(ENODEV);
  const TlbConfig tlb = card_.windows().tlb_config_of(*view.window);
  if (tlb.linked) return fail(ENODEV);
  auto shown =
      TRY(card_.noc().share_dram(host_, tlb.destination, tlb.address, view.offsets.length()));
  for (Pages& part : shown) {
    part.offsets =
        Extent{offsets.start + part.offsets.start, offsets.start + part.offsets.end}.clipped_to(
            offsets);
  }
  return shown;
}

SysResult<View> Driver::find_view(FileId file, Extent offsets) {
  const auto end = page_ceiling(offsets.end);
  if (offsets.empty() || !page_aligned(offsets.start) || !end) return fail(EINVAL);
  if (is_stale(file)) return fail(ENODEV);
  const auto inside = [&](uint64_t stride) {
    const uint64_t base = offsets.start - offsets.start % stride;
    return Extent{offsets.start - base, *end - base};
  };

  if (offsets.start >= kMmapDmaBuf) {
    const Extent part = inside(kMmapDmaBufStride);
    DeviceMemory* buffer = memory_.buffer(file, (offsets.start - kMmapDmaBuf) / kMmapDmaBufStride);
    if (buffer == nullptr || part.end > buffer->words().size_bytes()) return fail(EINVAL);
    return View{.buffer = buffer, .offsets = part};
  }

  const Extent part = inside(kMmapStride);
  if (offsets.start < kMmapTlbUc) {
    const uint32_t bar = low_half(offsets.start / kMmapStride) & ~1U;
    if (part.end > bar_size(bar)) return fail(EINVAL);
    return View{.bar = bar, .offsets = part};
  }

  if (offsets.start >= kMmapTlbWc + kMmapStride) return fail(EINVAL);
  const Window* window = card_.windows().at(part.start);
  if (window == nullptr || part.start != window->offsets.start || part.end > window->offsets.end) {
    return fail(EINVAL);
  }
  TRY(owners_.owned(file, window->id));
  return View{.window = window, .offsets = {0, part.length()}};
}

}  // namespace devgate::drivers::tenstorrent::model
