// The target guard: whether the NoC may be made to touch something, by whatever means.
#pragma once

#include "drivers/tenstorrent/guard/holdings.h"
#include "drivers/tenstorrent/guard/place.h"

namespace devgate::tenstorrent::guard {

struct Targets {
  const ChipFacts& chip;
  const Rules& rules;
  const Floorplan& floorplan;
  const Holdings& holdings;

  // Checks each tile that the destination reaches. All are of one kind. Returns the first's place.
  Checked<Place> judge(const Destination& destination, uint64_t address, uint64_t length,
                       Access access) const;
  Checked<Place> judge(Tile tile, uint64_t address, uint64_t length, Access access) const;

  // Checks the flags, and that no tile is denied as a whole. Each access is checked again later.
  Checked<> judge_aim(const Aim& aim, uint64_t window_size) const;
  Checked<> judge_flags(const Aim& aim, Access access) const;

  // Checks a store that does not start a NoC request. `data` is empty if the guard cannot see it.
  Checked<> judge_plain_store(const Place& place, std::span<const std::byte> data) const;
};

}  // namespace devgate::tenstorrent::guard
