// Resolves an address in a tile. Addresses have aliases, so the guard checks the resolved place.
#pragma once

#include <optional>
#include <string>

#include "drivers/tenstorrent/guard/floorplan.h"

namespace devgate::drivers::tenstorrent::guard {

inline constexpr uint64_t kSoftReset = 0xFFB1'21B0;

struct Place {
  enum class Use : uint8_t { kL1, kDram, kHost, kOther };  // true of every byte

  Tile tile;
  Extent addresses;
  Use use = Use::kOther;

  bool is_memory() const { return use != Use::kOther; }
};

// Returns nothing if the range is not contiguous once resolved, because an alias begins inside it.
std::optional<Place> locate(const ChipSpec& chip, Tile tile, Extent addresses);

// A place's overlap with an NIU initiator's registers. `offset` is where the place starts within
// them, and `inside` says whether it lies wholly within them.
struct InitiatorPart {
  uint64_t offset = 0;
  bool inside = false;
};
std::optional<InitiatorPart> initiator_part(const ChipSpec& chip, const Place& place);

bool touches_soft_reset(const Place& place);

std::string_view name_of(TileKind kind);
std::string describe(const Place& place);

}  // namespace devgate::drivers::tenstorrent::guard
