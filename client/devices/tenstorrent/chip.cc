#include "client/devices/tenstorrent/chip.h"

namespace devgate::library::tenstorrent {
namespace {

constexpr uint64_t kMiB = 1 << 20;
constexpr uint32_t kLastCoordinate = 63;

constexpr std::array kWormholeWindows{kMiB, 2 * kMiB, 16 * kMiB};
constexpr Chip kWormhole{.is_wormhole = true,
                         .window_sizes = kWormholeWindows,
                         .last_address = (uint64_t{1} << 36) - 1,
                         .packet_size = 8192,
                         .flit_size = 32};

constexpr std::array kBlackholeWindows{2 * kMiB, 4096 * kMiB};
constexpr Chip kBlackhole{.is_wormhole = false,
                          .window_sizes = kBlackholeWindows,
                          .last_address = UINT64_MAX,
                          .packet_size = 16384,
                          .flit_size = 64};

bool within(uint32_t line, uint32_t first, uint32_t last) { return first <= line && line <= last; }

}  // namespace

const Chip* Chip::with_pci_id(std::string_view pci_id) {
  if (pci_id == "1e52:401e") return &kWormhole;
  return pci_id == "1e52:b140" ? &kBlackhole : nullptr;
}

Status Chip::check(Place start, uint64_t size) const {
  if (size == 0) return failure(EINVAL, "client.empty-transfer", "A span needs at least one byte.");
  if (start.noc > 1 || start.x > kLastCoordinate || start.y > kLastCoordinate) {
    return bad_argument("The NoC is 0 or 1, and a coordinate is at most 63.");
  }
  if (start.address > last_address || size - 1 > last_address - start.address) {
    return failure(ERANGE, "client.out-of-range", "The span runs past the NoC's last address.",
                   "address=" + std::to_string(start.address) + " size=" + std::to_string(size));
  }
  return nullptr;
}

bool Chip::is_tensix(Place place) const {
  if (!is_wormhole) {
    return (within(place.x, 1, 7) || within(place.x, 10, 16)) && within(place.y, 2, 11);
  }
  // Each axis has translated and raw coordinates. NoC 1 counts the raw ones from the far side.
  const uint32_t column = place.noc == 0 ? place.x : 9 - place.x;
  const uint32_t row = place.noc == 0 ? place.y : 11 - place.y;
  return (within(place.x, 18, 25) || within(column, 1, 4) || within(column, 6, 9)) &&
         (within(place.y, 18, 27) || within(row, 1, 5) || within(row, 7, 11));
}

}  // namespace devgate::library::tenstorrent
