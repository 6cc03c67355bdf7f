// What the library must know of each chip to address it. The gate decides what is allowed.
#pragma once

#include <array>
#include <span>
#include <string_view>

#include "client/core/status.h"
#include "devgate/tenstorrent.h"

namespace devgate::library::tenstorrent {

using Place = devgate_tt_place;

struct Chip {
  // Returns null unless the ID is that of a known Tenstorrent chip.
  static const Chip* with_pci_id(std::string_view pci_id);

  // Fails for an empty range, and for one that the hardware's fields would truncate.
  Status check(Place start, uint64_t size) const;
  // Recognises a Tensix tile by its usual coordinates. It does not know which tiles are fused off.
  bool is_tensix(Place place) const;

  bool is_wormhole = false;
  std::span<const uint64_t> window_sizes;  // ascending
  uint64_t last_address = 0;
  uint32_t packet_size = 0;
  uint32_t flit_size = 0;
};

inline Place operator+(Place place, uint64_t bytes) {
  place.address += bytes;
  return place;
}

inline bool same_tile(Place a, Place b) { return a.noc == b.noc && a.x == b.x && a.y == b.y; }

}  // namespace devgate::library::tenstorrent
