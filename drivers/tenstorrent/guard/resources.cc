#include "drivers/tenstorrent/guard/resources.h"

#include <fmt/core.h>

#include "drivers/api/bytes.h"

namespace devgate::drivers::tenstorrent::guard {
namespace {

Checked<> check_room(const Rule& rule, std::string_view unit, uint64_t wanted, uint64_t used,
                     uint64_t limit) {
  if (used <= limit && wanted <= limit - used) return {};
  return refuse(rule, fmt::format("wanted={} used={} limit={} {}", wanted, used, limit, unit));
}

HostRange range_of(uint64_t bus_address, std::optional<uint64_t> noc_address, uint64_t size) {
  HostRange range{Extent::of(bus_address, size).value_or(Extent{})};
  if (noc_address) range.noc = Extent::of(*noc_address, size).value_or(Extent{});
  return range;
}

}  // namespace

void Resources::set_limits(const policy::Quota& quota) {
  limits_ = {quota.amount("windows"), quota.amount("dma_buffers"),
             quota.amount("dma_buffer_bytes")};
}

Resources::Amounts Resources::in_use(DriverFile& requester) {
  std::erase_if(lingering_, [&](const auto& entry) {
    return !requester.sees_mark(entry.first).value_or(true);
  });
  Amounts used{.windows = windows_.size()};
  for (const auto& [mark, amounts] : lingering_) {
    used.windows += amounts.windows;
    used.buffers += amounts.buffers;
    used.buffer_bytes += amounts.buffer_bytes;
  }
  for (const auto& [file, held] : files_) {
    used.buffers += held.buffers.size();
    for (const HostRange& buffer : held.buffers) used.buffer_bytes += buffer.bus.length();
  }
  return used;
}

Checked<> Resources::check_room_for_window(DriverFile& requester) {
  return check_room(kWindows, "windows", 1, in_use(requester).windows, limits_.windows);
}

Checked<> Resources::check_room_for_buffer(DriverFile& requester, uint64_t bytes) {
  const Amounts used = in_use(requester);
  TRY(check_room(kDmaBuffers, "buffers", 1, used.buffers, limits_.buffers));
  return check_room(kDmaBuffers, "bytes", bytes, used.buffer_bytes, limits_.buffer_bytes);
}

// After a reset, the driver reuses the window ids that stale files held.
void Resources::add_window(DriverFile& file, const tenstorrent_allocate_tlb& allocated) {
  windows_.insert_or_assign(allocated.out.id, TenantWindow{Window(file, allocated)});
}

TenantWindow* Resources::window(uint64_t id) {
  const auto found = windows_.find(id);
  return found == windows_.end() ? nullptr : &found->second;
}

TenantWindow* Resources::window_at(uint64_t offset) {
  for (auto& [id, held] : windows_) {
    if (held.window.offsets().contains(offset)) return &held;
  }
  return nullptr;
}

void Resources::unmap_windows() {
  for (auto& [id, held] : windows_) held.window.unmap();
}

void Resources::add_buffer(DriverFile& file, const tenstorrent_allocate_dma_buf& allocated) {
  const bool on_noc = (allocated.in.flags & TENSTORRENT_ALLOCATE_DMA_BUF_NOC_DMA) != 0;
  files_[&file].buffers.push_back(
      range_of(allocated.out.physical_address,
               on_noc ? std::optional(allocated.out.noc_address) : std::nullopt,
               allocated.in.requested_size));
}

void Resources::add_pin(DriverFile& file, const tenstorrent_pin_pages& pinned) {
  const bool on_noc =
      (pinned.in.flags & (TENSTORRENT_PIN_PAGES_NOC_DMA | TENSTORRENT_PIN_PAGES_NOC_TOP_DOWN)) != 0;
  HostRange range =
      range_of(pinned.out.physical_address,
               on_noc ? std::optional(pinned.out.noc_address) : std::nullopt, pinned.in.size);
  range.writable = (pinned.in.flags & TENSTORRENT_PIN_PAGES_READ_ONLY) == 0;
  files_[&file].pins[{pinned.in.virtual_address, pinned.in.size}] = range;
}

void Resources::remove_pin(DriverFile& file, const tenstorrent_unpin_pages& unpinned) {
  files_[&file].pins.erase({unpinned.in.virtual_address, unpinned.in.size});
}

bool Resources::covers(Extent HostRange::* space, Extent addresses, Access access) const {
  const auto holds = [&](const HostRange& range) {
    return !addresses.empty() && (range.*space).contains(addresses) &&
           (range.writable || !access.write);
  };
  return std::ranges::any_of(files_, [&](const auto& entry) {
    return std::ranges::any_of(entry.second.buffers, holds) ||
           std::ranges::any_of(entry.second.pins,
                               [&](const auto& pin) { return holds(pin.second); });
  });
}

SysResult<> Resources::note_direct_mapping(DriverFile& file) {
  std::optional<uint32_t>& mark = files_[&file].mark;
  if (mark) return {};
  TRY(file.set_mark(++last_mark_));
  mark = last_mark_;
  return {};
}

void Resources::close(DriverFile& file) {
  const FileResources held = std::move(files_[&file]);
  files_.erase(&file);
  Amounts left{.buffers = held.buffers.size()};
  for (const HostRange& buffer : held.buffers) left.buffer_bytes += buffer.bus.length();
  for (auto entry = windows_.begin(); entry != windows_.end();) {
    auto& [window, wanted, fixed] = entry->second;
    if (&window.file() != &file) {
      ++entry;
      continue;
    }
    window.unmap();
    if (held.mark && (fixed || !call_driver(file, TENSTORRENT_IOCTL_FREE_TLB,
                                            tenstorrent_free_tlb{{window.id()}}))) {
      ++left.windows;
    }
    entry = windows_.erase(entry);
  }
  if (held.mark && left.windows + left.buffers > 0) lingering_[*held.mark] = left;
}

}  // namespace devgate::drivers::tenstorrent::guard
