// The target guard: whether the NoC may be made to touch something, by whatever means.
#pragma once

#include "drivers/tenstorrent/guard/place.h"
#include "drivers/tenstorrent/guard/resources.h"

namespace devgate::drivers::tenstorrent::guard {

struct Targets {
  const ChipSpec& chip;
  const Rules& rules;
  const Floorplan& floorplan;
  const Resources& resources;

  // Checks each tile that the destination reaches. All are of one kind. Returns the first's place.
  Checked<Place> check(const Destination& destination, uint64_t address, uint64_t length,
                       Access access) const;
  Checked<Place> check(Tile tile, uint64_t address, uint64_t length, Access access) const;

  // Checks the flags, and that no tile is denied as a whole. Each access is checked again later.
  Checked<> check_tlb_config(const TlbConfig& tlb, uint64_t window_size) const;
  Checked<> check_flags(const TlbConfig& tlb, Access access) const;

  // Checks a store that does not start a NoC request. `data` is empty if the guard cannot see it.
  Checked<> check_plain_store(const Place& place, std::span<const std::byte> data) const;
};

}  // namespace devgate::drivers::tenstorrent::guard
