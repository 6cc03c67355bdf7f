#include "drivers/tenstorrent/guard/floorplan.h"

#include <algorithm>
#include <span>

namespace devgate::drivers::tenstorrent::guard {
namespace {

struct Bank {
  uint32_t x;
  std::array<uint32_t, 3> rows;
};

constexpr std::array<Bank, 6> kWormholeBanks{{{0, {0, 1, 11}},
                                              {0, {5, 6, 7}},
                                              {5, {0, 1, 11}},
                                              {5, {2, 9, 10}},
                                              {5, {3, 4, 8}},
                                              {5, {5, 6, 7}}}};
constexpr std::array<Bank, 8> kBlackholeBanks{{{0, {0, 1, 11}},
                                               {0, {2, 3, 10}},
                                               {0, {4, 8, 9}},
                                               {0, {5, 6, 7}},
                                               {9, {0, 1, 11}},
                                               {9, {2, 3, 10}},
                                               {9, {4, 8, 9}},
                                               {9, {5, 6, 7}}}};

std::span<const Bank> banks_of(const ChipSpec& chip) {
  return chip.wormhole ? std::span<const Bank>(kWormholeBanks) : kBlackholeBanks;
}

// A span whose start is above its end wraps round the edge of the grid.
bool in_span(uint32_t line, uint32_t start, uint32_t end) {
  return start <= end ? start <= line && line <= end : start <= line || line <= end;
}

TileKind wormhole_kind(Point position) {
  const auto [x, y] = position;
  if (x != 0 && x != 5) return y == 0 || y == 6 ? TileKind::kEthernet : TileKind::kTensix;
  if (position == Point{0, 3}) return TileKind::kPcie;
  const bool router = x == 0 && (y == 2 || y == 4 || y == 8 || y == 9);
  return router ? TileKind::kMissing : TileKind::kDram;
}

}  // namespace

Destination Destination::unpack(uint64_t fields, uint32_t noc, bool multicast) {
  const auto configure = [&](uint32_t at) {
    return Point{bits_of(fields, at, 6), bits_of(fields, at + 6, 6)};
  };
  return {noc, configure(0), multicast ? configure(12) : Point{}, multicast};
}

std::vector<Point> dram_banks(const ChipSpec& chip) {
  std::vector<Point> first_tiles;
  for (const Bank& bank : banks_of(chip)) first_tiles.push_back({bank.x, bank.rows[0]});
  return first_tiles;
}

Point first_tile_of_bank(const ChipSpec& chip, Point position) {
  for (const Bank& bank : banks_of(chip)) {
    if (bank.x == position.x && std::ranges::count(bank.rows, position.y) > 0)
      return {bank.x, bank.rows[0]};
  }
  return position;
}

TileKind designed_kind(const ChipSpec& chip, Point position) {
  const auto [x, y] = position;
  if (x >= chip.grid.x || y >= chip.grid.y) return TileKind::kMissing;
  if (position == chip.arc) return TileKind::kArc;
  if (chip.wormhole) return wormhole_kind(position);
  if (x == 0 || x == 9) return TileKind::kDram;
  if (x == 8)
    return y == 2 || (y % 2 == 1 && 3 <= y && y <= 9) ? TileKind::kOther : TileKind::kMissing;
  if (y == 0) return x == 2 || x == 11 ? TileKind::kPcie : TileKind::kMissing;
  return y == 1 ? TileKind::kEthernet : TileKind::kTensix;
}

// The result is in the raw coordinates of `noc`.
Point Floorplan::translate(uint32_t noc, Point name) const {
  const Translation& tables = translations_.at(noc);
  if (!tables.enabled) return name;
  const Point index{name.x % 32, name.y % 32};
  return {has_bit(tables.rows_with_raw_x, index.y) ? name.x : tables.x.at(index.x),
          has_bit(tables.columns_with_raw_y, index.x) ? name.y : tables.y.at(index.y)};
}

// NoC 1 counts from the opposite corner.
Tile Floorplan::tile_at(uint32_t noc, Point raw) const {
  const Point grid = chip_->grid;
  if (raw.x >= grid.x || raw.y >= grid.y) return {TileKind::kMissing, raw};
  const Point position = noc == 0 ? raw : Point{grid.x - 1 - raw.x, grid.y - 1 - raw.y};
  const bool fused = fused_.contains(first_tile_of_bank(*chip_, position));
  return {fused ? TileKind::kFused : designed_kind(*chip_, position), position};
}

Tile Floorplan::tile_named(uint32_t noc, Point name) const {
  return tile_at(noc, translate(noc, name));
}

std::vector<Tile> Floorplan::tiles_of(const Destination& destination) const {
  const uint32_t noc = destination.noc;
  const Point end = translate(noc, destination.end);
  if (!destination.multicast) return {tile_at(noc, end)};

  const Point start = translate(noc, destination.start);
  for (const Point corner : {start, end}) {
    if (corner.x >= chip_->grid.x || corner.y >= chip_->grid.y)
      return {{TileKind::kMissing, corner}};
  }
  // Only working Tensix tiles take a multicast.
  std::vector<Tile> tiles;
  for (uint32_t y = 0; y < chip_->grid.y; ++y) {
    for (uint32_t x = 0; x < chip_->grid.x; ++x) {
      if (!in_span(x, start.x, end.x) || !in_span(y, start.y, end.y)) continue;
      if (const Tile tile = tile_at(noc, {x, y}); tile.kind == TileKind::kTensix)
        tiles.push_back(tile);
    }
  }
  if (tiles.empty()) tiles.push_back({TileKind::kMissing, tile_at(noc, end).position});
  return tiles;
}

}  // namespace devgate::drivers::tenstorrent::guard
