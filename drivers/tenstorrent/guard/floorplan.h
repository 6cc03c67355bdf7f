// Resolves coordinates to tiles. A tile has aliases, so the guard checks the resolved tile.
#pragma once

#include <array>
#include <cstdint>
#include <set>
#include <vector>

#include "drivers/tenstorrent/guard/chip.h"

namespace devgate::drivers::tenstorrent::guard {

enum class TileKind : uint8_t { kTensix, kEthernet, kDram, kPcie, kArc, kOther, kFused, kMissing };

struct Tile {
  TileKind kind = TileKind::kMissing;
  Point position;  // raw, on NoC 0
  bool operator==(const Tile&) const = default;
};

// The coordinates that a window or an NIU is given.
struct Destination {
  uint32_t noc = 0;
  Point end;
  Point start;
  bool multicast = false;

  // Unpacks four coordinates of 6 bits each.
  static Destination unpack(uint64_t fields, uint32_t noc, bool multicast);
  bool operator==(const Destination&) const = default;
};

// One NoC's tables, as firmware has programmed them.
struct Translation {
  bool enabled = false;
  std::array<uint32_t, 32> x{};
  std::array<uint32_t, 32> y{};
  uint32_t rows_with_raw_x = 0;
  uint32_t columns_with_raw_y = 0;
};

// Returns the kind of tile that the chip's design puts at `position`, ignoring fuses.
TileKind designed_kind(const ChipSpec& chip, Point position);

// Returns the first tile of each DRAM bank, in the order in which firmware numbers the banks.
std::vector<Point> dram_banks(const ChipSpec& chip);

// Returns the first of a DRAM bank's three tiles. For any other tile, it returns `position`.
Point first_tile_of_bank(const ChipSpec& chip, Point position);

class Floorplan {
 public:
  Floorplan(const ChipSpec& chip, const std::array<Translation, 2>& translations,
            std::set<Point> fused)
      : chip_(&chip), translations_(translations), fused_(std::move(fused)) {}

  Tile tile_named(uint32_t noc, Point name) const;

  // The result is never empty: a multicast that reaches no tile returns one kMissing tile.
  std::vector<Tile> tiles_of(const Destination& destination) const;

 private:
  Point translate(uint32_t noc, Point name) const;
  Tile tile_at(uint32_t noc, Point raw) const;

  const ChipSpec* chip_;
  std::array<Translation, 2> translations_;
  std::set<Point> fused_;
};

}  // namespace devgate::drivers::tenstorrent::guard
