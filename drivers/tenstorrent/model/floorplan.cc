#include "drivers/tenstorrent/model/floorplan.h"

#include <algorithm>
#include <numeric>
#include <string_view>

#include "drivers/tenstorrent/model/transfer.h"

namespace devgate::drivers::tenstorrent::model {
namespace {

// Tensix, Ethernet, PCIe (in use or not), ARC, other processors, routers, and DRAM by its bank.
// clang-format off
constexpr std::string_view kWormholeGrid =
    "0EEEE2EEEE"
    "0TTTT2TTTT"
    ".TTTT3TTTT"
    "PTTTT4TTTT"
    ".TTTT4TTTT"
    "1TTTT5TTTT"
    "1EEEE5EEEE"
    "1TTTT5TTTT"
    ".TTTT4TTTT"
    ".TTTT3TTTT"
    "ATTTT3TTTT"
    "0TTTT2TTTT";
constexpr std::string_view kBlackholeGrid =
    "0.P.....A4.p....."
    "0EEEEEEE.4EEEEEEE"
    "1TTTTTTTO5TTTTTTT"
    "1TTTTTTTO5TTTTTTT"
    "2TTTTTTT.6TTTTTTT"
    "3TTTTTTTO7TTTTTTT"
    "3TTTTTTT.7TTTTTTT"
    "3TTTTTTTO7TTTTTTT"
    "2TTTTTTT.6TTTTTTT"
    "2TTTTTTTO6TTTTTTT"
    "1TTTTTTT.5TTTTTTT"
    "0TTTTTTT.4TTTTTTT";
// clang-format on

// In the order of the die, which is that of the bits in firmware's masks.
constexpr std::array<uint32_t, 10> kWormholeRows{11, 1, 10, 2, 9, 3, 8, 4, 7, 5};
constexpr std::array<uint32_t, 14> kBlackholeColumns{1,  16, 2,  15, 3,  14, 4,
                                                     13, 5,  12, 6,  11, 7,  10};

using Lines = std::vector<uint32_t>;

Lines picked(std::span<const uint32_t> lines, uint32_t mask) {
  Lines chosen;
  for (uint32_t index = 0; index < lines.size(); ++index) {
    if (bit(mask, index)) chosen.push_back(lines[index]);
  }
  return chosen;
}

Lines sorted(Lines lines) {
  std::ranges::sort(lines);
  return lines;
}

void put(std::array<uint32_t, 32>& table, size_t first, const Lines& lines) {
  std::ranges::copy(lines, std::span(table).subspan(first, lines.size()).begin());
}

TileKind kind_of(char letter) {
  switch (letter) {
    case '.':
      return TileKind::kRouter;
    case 'T':
      return TileKind::kTensix;
    case 'E':
      return TileKind::kEthernet;
    case 'P':
    case 'p':
      return TileKind::kPcie;
    case 'A':
      return TileKind::kArc;
    case 'O':
      return TileKind::kOther;
    default:
      return TileKind::kDram;
  }
}

bool is_fused(const Spec& spec, const Site& site) {
  const auto among = [](uint32_t line, const Lines& lines) {
    return std::ranges::count(lines, line) != 0;
  };
  const auto [x, y] = site.position;
  if (site.kind == TileKind::kEthernet) {
    return among(x, picked(kBlackholeColumns, spec.fused_ethernet));
  }
  if (site.kind != TileKind::kTensix) return false;
  return spec.wormhole() ? among(y, picked(kWormholeRows, spec.fused_tensix))
                         : among(x, picked(kBlackholeColumns, spec.fused_tensix));
}

bool takes_multicast(const Site& site) { return site.kind == TileKind::kTensix && !site.fused; }

bool in_span(uint32_t line, uint32_t start, uint32_t end) {
  return start <= end ? start <= line && line <= end : line <= end || start <= line;
}

}  // namespace

Destination Destination::unpack(uint64_t fields, uint32_t noc, bool multicast) {
  const auto field = [&](uint32_t index) { return low_half(fields >> (6 * index)) & 63; };
  return {.noc = noc,
          .end = {field(0), field(1)},
          .start = multicast ? Point{field(2), field(3)} : Point{},
          .multicast = multicast};
}

Floorplan::Floorplan(const Spec& spec) : spec_(spec) {
  for (const char letter : spec.wormhole() ? kWormholeGrid : kBlackholeGrid) {
    const uint32_t index = low_half(sites_.size());
    const Point position{index % spec.width, index / spec.width};
    Site added{.kind = kind_of(letter), .position = position, .logical = position};
    added.fused = letter == 'p' || is_fused(spec, added);
    if (added.kind == TileKind::kDram) added.bank = static_cast<uint32_t>(letter - '0');
    sites_.push_back(added);
  }
  if (spec.wormhole()) {
    translate_wormhole();
  } else {
    translate_blackhole();
  }
}

size_t Floorplan::first(TileKind kind) const {
  return static_cast<size_t>(std::ranges::find(sites_, kind, &Site::kind) - sites_.begin());
}

std::optional<size_t> Floorplan::unicast(const Destination& destination) const {
  const Point raw = translate(destination.noc, destination.end);
  if (raw.x >= spec_.width || raw.y >= spec_.height) return std::nullopt;
  const auto [x, y] = seen_from(destination.noc, raw);
  return y * spec_.width + x;
}

std::vector<size_t> Floorplan::multicast(const Destination& destination) const {
  const Point start = translate(destination.noc, destination.start);
  const Point end = translate(destination.noc, destination.end);
  std::vector<size_t> tiles;
  for (size_t tile = 0; tile < sites_.size(); ++tile) {
    const auto [x, y] = seen_from(destination.noc, sites_[tile].position);
    if (takes_multicast(sites_[tile]) && in_span(x, start.x, end.x) && in_span(y, start.y, end.y)) {
      tiles.push_back(tile);
    }
  }
  return tiles;
}

Point Floorplan::seen_from(uint32_t noc, Point position) const {
  if (noc == 0) return position;
  return {spec_.width - 1 - position.x, spec_.height - 1 - position.y};
}

Point Floorplan::multicast_opt_outs(uint32_t noc) const {
  Point masks{(1U << spec_.width) - 1, (1U << spec_.height) - 1};
  for (const Site& each : sites_) {
    if (!takes_multicast(each)) continue;
    const auto [x, y] = seen_from(noc, each.position);
    masks.x &= ~(1U << x);
    masks.y &= ~(1U << y);
  }
  return masks;
}

Point Floorplan::translate(uint32_t noc, Point name) const {
  const Translation& tables = translations_.at(noc);
  return {bit(tables.rows_with_raw_x, name.y % 32) ? name.x : tables.x.at(name.x % 32),
          tables.y.at(name.y % 32)};
}

// Coordinates below 16 stay raw, on either NoC.
void Floorplan::translate_wormhole() {
  const Lines columns{0, 5, 1, 2, 3, 4, 6, 7, 8, 9};
  Lines rows{0, 6};
  for (const uint32_t mask : {~spec_.fused_tensix, spec_.fused_tensix}) {
    std::ranges::copy(sorted(picked(kWormholeRows, mask)), std::back_inserter(rows));
  }
  for (uint32_t noc = 0; noc < 2; ++noc) {
    Translation& tables = translations_.at(noc);
    std::iota(tables.x.begin(), tables.x.begin() + 16, 0);
    std::iota(tables.y.begin(), tables.y.begin() + 16, 0);
    for (size_t i = 0; i < columns.size(); ++i)
      tables.x.at(16 + i) = seen_from(noc, {columns[i], 0}).x;
    for (size_t i = 0; i < rows.size(); ++i) tables.y.at(16 + i) = seen_from(noc, {0, rows[i]}).y;
  }
  name_tiles({16, 16}, {25, 27});
}

// Only the top two rows keep raw columns, so a Tensix tile has no raw coordinates.
void Floorplan::translate_blackhole() {
  Lines columns = sorted(picked(kBlackholeColumns, ~spec_.fused_tensix));
  const Lines fused = picked(kBlackholeColumns, spec_.fused_tensix);
  columns.insert(columns.end(), fused.rbegin(), fused.rend());
  columns.insert(columns.begin() + 7, {8, 9});

  auto& [noc0, noc1] = translations_;
  noc0.rows_with_raw_x = noc1.rows_with_raw_x = 0b11;
  put(noc0.x, 1, columns);
  put(noc0.x, 17, {0, 9, 2});  // DRAM, then PCIe
  put(noc0.x, 20, picked(kBlackholeColumns, ~spec_.fused_ethernet));
  std::iota(noc0.y.begin(), noc0.y.begin() + 12, 0);
  put(noc0.y, 12, {0, 1, 11, 2, 10, 3, 9, 4, 8, 5, 7, 6});  // DRAM, bank by bank
  put(noc0.y, 24, {0, 1, 3, 9, 5, 7, 2});                   // PCIe, Ethernet, L2CPU, security
  for (size_t i = 0; i < noc0.x.size(); ++i) {
    const Point mirrored = seen_from(1, {noc0.x.at(i), noc0.y.at(i)});
    noc1.x.at(i) = mirrored.x;
    noc1.y.at(i) = mirrored.y;
  }
  name_tiles({1, 2}, {16, 11});
  name_tiles({17, 12}, {18, 23});
  name_tiles({19, 24}, {19, 24});
  name_tiles({20, 25}, {31, 25});
  name_tiles({8, 26}, {8, 30});
}

void Floorplan::name_tiles(Point first, Point last) {
  for (uint32_t y = first.y; y <= last.y; ++y) {
    for (uint32_t x = first.x; x <= last.x; ++x) site(translate(0, {x, y})).logical = {x, y};
  }
}

}  // namespace devgate::drivers::tenstorrent::model
