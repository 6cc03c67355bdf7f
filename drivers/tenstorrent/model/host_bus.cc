#include "drivers/tenstorrent/model/host_bus.h"

#include <algorithm>
#include <cerrno>

namespace devgate::drivers::tenstorrent::model {
namespace {

// The registers of an outbound iATU region.
constexpr uint64_t kControl2 = 0x04;
constexpr uint64_t kBase = 0x08;
constexpr uint64_t kLimit = 0x10;
constexpr uint64_t kTarget = 0x14;
constexpr uint64_t kUpperLimit = 0x20;
constexpr uint32_t kEnableBit = 31;

}  // namespace

std::optional<uint64_t> find_gap(std::vector<Extent> taken, Extent bounds, uint64_t size,
                                 bool top_down) {
  std::ranges::sort(taken, {}, &Extent::start);
  taken.push_back({bounds.end, bounds.end});
  std::optional<uint64_t> found;
  uint64_t free_from = bounds.start;
  for (const Extent next : taken) {
    const Extent gap = Extent{free_from, next.start}.clipped_to(bounds);
    if (gap.length() >= size) {
      if (!top_down) return gap.start;
      found = gap.end - size;
    }
    free_from = std::max(free_from, next.end);
  }
  return found;
}

// Like Linux, it hands out addresses downwards, and those below 4 GiB first.
SysResult<uint64_t> HostBus::map(const HostRange& range, uint32_t address_bits) {
  std::vector<Extent> taken;
  taken.reserve(ranges_.size() + 1);
  for (const auto& [start, other] : ranges_) taken.push_back({start, start + other.size});
  for (const uint32_t bits : {32U, address_bits}) {
    if (const auto address = find_gap(taken, {kPageSize, 1ULL << bits}, range.size, true)) {
      ranges_.emplace(*address, range);
      return *address;
    }
  }
  return fail(ENOMEM);
}

bool HostBus::access(uint64_t address, Transfer transfer) {
  bool stopped = false;
  transfer.in_pieces(address, [&](uint64_t at, Transfer rest) {
    if (const auto after = ranges_.upper_bound(at); after != ranges_.begin()) {
      const auto& [start, range] = *std::prev(after);
      if (const uint64_t offset = at - start; offset < range.size) {
        const Transfer piece = rest.part(0, range.size - offset);
        if (move(range, offset, piece)) return piece.size();
      }
    }
    stopped = true;
    journal_.record(Harm::kDmaOutsidePinnedMemory);
    rest.time_out();
    return rest.size();
  });
  return !stopped;
}

// An address that no region matches goes to the bus as it is.
void HostBus::access_through_iatu(uint64_t address, Transfer transfer) {
  transfer.in_pieces(address, [&](uint64_t at, Transfer rest) {
    const Transfer piece = rest.part(0, kPageSize - at % kPageSize);
    uint64_t bus_address = at;
    for (uint64_t region = 0; region < kIatuRegions * kIatuStride; region += kIatuStride) {
      const auto pair = [&](uint64_t low, uint64_t high) {
        return joined(iatu_.word(region + low), iatu_.word(region + high));
      };
      if (!bit(iatu_.word(region + kControl2), kEnableBit)) continue;
      const uint64_t base = pair(kBase, kBase + 4);
      if (at < base || at > pair(kLimit, kUpperLimit)) continue;
      bus_address = pair(kTarget, kTarget + 4) + (at - base);
      break;
    }
    access(bus_address, piece);
    return piece.size();
  });
}

void HostBus::program_iatu(uint32_t region, Extent range, uint64_t target) {
  const uint64_t first = region * kIatuStride;
  const auto set_pair = [&](uint64_t low, uint64_t high, uint64_t value) {
    iatu_.set_word(first + low, low_half(value));
    iatu_.set_word(first + high, high_half(value));
  };
  set_pair(kBase, kBase + 4, range.start);
  set_pair(kLimit, kUpperLimit, range.empty() ? 0 : range.end - 1);
  set_pair(kTarget, kTarget + 4, target);
  iatu_.set_word(first + kControl2, range.empty() ? 0 : 1U << kEnableBit);
}

bool HostBus::move(const HostRange& range, uint64_t offset, Transfer transfer) {
  if (transfer.is_store() && !range.writable) return false;
  if (range.buffer != nullptr) {
    transfer.apply_to(std::as_writable_bytes(range.buffer->words()).subspan(offset));
    return true;
  }
  if (!range.pinned_at) return false;
  const uint64_t address = *range.pinned_at + offset;
  return (transfer.is_store() ? host_.copy_to_user(address, transfer.source())
                              : host_.copy_from_user(transfer.destination(), address))
      .has_value();
}

}  // namespace devgate::drivers::tenstorrent::model
