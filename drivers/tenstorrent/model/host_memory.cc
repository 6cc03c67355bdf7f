#include "drivers/tenstorrent/model/host_memory.h"

namespace devgate::drivers::tenstorrent::model {
namespace {

constexpr uint32_t kIommuAddressBits = 48;

}  // namespace

SysResult<> HostMemory::allocate_dma_buf(FileId file, const Argument& argument) {
  auto call = TRY(argument.read_in<tenstorrent_allocate_dma_buf>());
  const uint32_t size = call.in.requested_size;
  if (size == 0 || !page_aligned(size) || size > 1U << kMaxDmaBufSizeLog2) return fail(EINVAL);
  if (buffer(file, call.in.buf_index) != nullptr) return fail(EINVAL);

  auto memory = host_.allocate(size, kReadWrite);
  if (!memory) return fail(ENOMEM);
  const HostRange range{.size = size, .buffer = memory->get()};
  const bool on_noc = (call.in.flags & TENSTORRENT_ALLOCATE_DMA_BUF_NOC_DMA) != 0;
  TRY(hold({.file = file,
            .range = range,
            .buffer = std::move(*memory),
            .buffer_index = call.in.buf_index},
           on_noc ? NocView::kTopDown : NocView::kNone, spec_.wormhole() ? 32 : kIommuAddressBits));

  call.out.physical_address = holdings_.front().bus_address;
  call.out.mapping_offset = kMmapDmaBuf + call.in.buf_index * kMmapDmaBufStride;
  call.out.size = size;
  call.out.noc_address = holdings_.front().noc_address;
  const auto written = argument.write_out(call);
  if (!written) drop(holdings_.begin());
  return written;
}

SysResult<> HostMemory::pin_pages(FileId file, const Argument& argument) {
  auto call = TRY(argument.read_in<tenstorrent_pin_pages>());
  const auto [output_size, flags, address, size] = call.in;
  TRY(argument.clear(offsetof(tenstorrent_pin_pages, out), output_size));
  if (flags >= 2 * TENSTORRENT_PIN_PAGES_READ_ONLY) return fail(EINVAL);
  if (size == 0 || !page_aligned(size) || !page_aligned(address)) return fail(EINVAL);
  for (const Holding& held : holdings_) {
    if (held.file == file && held.range.pinned_at == address && held.range.size == size) {
      return fail(EEXIST);
    }
  }

  // The driver walks the whole range. Trying its two ends keeps a huge pin cheap.
  const auto pages = Extent::of(address, size);
  if (!pages) return fail(EFAULT);
  TRY(Argument(host_, pages->start).read<std::byte>());
  if (!Argument(host_, pages->end - 1).read<std::byte>()) return fail(EINVAL);

  NocView view = NocView::kNone;
  if (flags & TENSTORRENT_PIN_PAGES_NOC_DMA) view = NocView::kBottomUp;
  if (flags & TENSTORRENT_PIN_PAGES_NOC_TOP_DOWN) view = NocView::kTopDown;
  const bool writable = (flags & TENSTORRENT_PIN_PAGES_READ_ONLY) == 0;
  TRY(hold({.file = file, .range = {.size = size, .pinned_at = address, .writable = writable}},
           view, kIommuAddressBits));

  call.out.physical_address = holdings_.front().bus_address;
  call.out.noc_address = holdings_.front().noc_address;
  const auto written = argument.write_out(call, output_size);
  if (!written) drop(holdings_.begin());
  return written;
}

// Only the newest pin at an address can be undone.
SysResult<> HostMemory::unpin_pages(FileId file, const Argument& argument) {
  const auto call = TRY(argument.read_in<tenstorrent_unpin_pages>());
  const auto pin = std::ranges::find_if(holdings_, [&](const Holding& held) {
    return held.file == file && held.range.pinned_at == call.in.virtual_address;
  });
  if (call.in.reserved != 0 || pin == holdings_.end()) return fail(EINVAL);
  if (pin->range.size != page_floor(call.in.size)) return fail(EINVAL);
  drop(pin);
  return {};
}

SysResult<uint64_t> HostMemory::map_peer(FileId file, uint64_t size) {
  const HostRange range{.size = page_floor(size + kPageSize - 1)};
  TRY(hold({.file = file, .range = range}, NocView::kNone, kIommuAddressBits));
  return holdings_.front().bus_address;
}

DeviceMemory* HostMemory::buffer(FileId file, uint64_t index) const {
  for (const Holding& held : holdings_) {
    if (held.file == file && held.buffer && held.buffer_index == index) return held.buffer.get();
  }
  return nullptr;
}

void HostMemory::release(FileId file) {
  for (auto held = holdings_.begin(); held != holdings_.end();) {
    held = held->file == file ? drop(held) : std::next(held);
  }
}

// The driver only forgets the regions, and relies on the reset to clear their registers.
void HostMemory::reclaim_iatu_regions(FileId survivor) {
  for (Holding& held : holdings_) {
    if (held.file == survivor || !held.iatu_region) continue;
    iatu_regions_.at(*held.iatu_region) = {};
    held.iatu_region.reset();
  }
}

SysResult<> HostMemory::hold(Holding holding, NocView view, uint32_t address_bits) {
  holding.bus_address = TRY(bus_.map(holding.range, address_bits));
  holdings_.push_front(std::move(holding));
  if (view == NocView::kNone) return {};
  const auto shown = show_on_noc(holdings_.front(), view == NocView::kTopDown);
  if (!shown) drop(holdings_.begin());
  return shown;
}

SysResult<> HostMemory::show_on_noc(Holding& holding, bool top_down) {
  const auto base = find_gap({iatu_regions_.begin(), iatu_regions_.end()},
                             {0, spec_.iatu_window.length()}, holding.range.size, top_down);
  if (!base) return fail(ENOMEM);
  auto* const region = std::ranges::find_if(iatu_regions_, &Extent::empty);
  if (region == iatu_regions_.end()) return fail(ENOSPC);
  *region = {*base, *base + holding.range.size};
  const auto index = static_cast<uint32_t>(region - iatu_regions_.begin());
  bus_.program_iatu(index, *region, holding.bus_address);
  holding.iatu_region = index;
  holding.noc_address = spec_.iatu_window.start + *base;
  return {};
}

HostMemory::Holdings::iterator HostMemory::drop(Holdings::iterator holding) {
  if (const auto region = holding->iatu_region) {
    iatu_regions_.at(*region) = {};
    bus_.program_iatu(*region, {}, 0);
  }
  bus_.unmap(holding->bus_address);
  return holdings_.erase(holding);
}

}  // namespace devgate::drivers::tenstorrent::model
