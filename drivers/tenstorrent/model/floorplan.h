// Which tile lies where, and which tiles a pair of coordinates names.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "drivers/tenstorrent/model/spec.h"

namespace devgate::drivers::tenstorrent::model {

enum class TileKind : uint8_t { kRouter, kTensix, kEthernet, kDram, kPcie, kArc, kOther };

struct Point {
  uint32_t x = 0;
  uint32_t y = 0;
  bool operator==(const Point&) const = default;
};

// The coordinates that a window or an initiator is given, before translation.
struct Destination {
  uint32_t noc = 0;
  Point end{};
  Point start{};
  bool multicast = false;

  // From four 6-bit fields: x and y of the end, then of the start.
  static Destination unpack(uint64_t fields, uint32_t noc, bool multicast);
  bool operator==(const Destination&) const = default;
};

struct Site {
  TileKind kind = TileKind::kRouter;
  Point position{};  // raw, on NoC 0
  Point logical{};   // its usual translated coordinates
  bool fused = false;
  uint32_t bank = 0;  // of a DRAM tile
};

struct Translation {
  std::array<uint32_t, 32> x{};
  std::array<uint32_t, 32> y{};
  uint32_t rows_with_raw_x = 0;
};

class Floorplan {
 public:
  explicit Floorplan(const Spec& spec);

  // A tile is identified by its index in this list.
  const std::vector<Site>& sites() const { return sites_; }
  size_t first(TileKind kind) const;

  std::optional<size_t> unicast(const Destination& destination) const;
  std::vector<size_t> multicast(const Destination& destination) const;

  // Turns a raw position on NoC 0 into one on `noc`, and back.
  Point seen_from(uint32_t noc, Point position) const;
  const Translation& translation(uint32_t noc) const { return translations_.at(noc); }

  // Bit masks of the raw columns and rows that take no multicast.
  Point multicast_opt_outs(uint32_t noc) const;

 private:
  Site& site(Point position) { return sites_.at(position.y * spec_.width + position.x); }
  Point translate(uint32_t noc, Point name) const;
  void translate_wormhole();
  void translate_blackhole();
  void name_tiles(Point first, Point last);

  const Spec& spec_;
  std::vector<Site> sites_;
  std::array<Translation, 2> translations_;
};

}  // namespace devgate::drivers::tenstorrent::model
