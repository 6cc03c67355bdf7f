#include "drivers/tenstorrent/guard/probe.h"

#include <bit>

namespace devgate::drivers::tenstorrent::guard {
namespace {

// Offsets in an NIU.
constexpr uint64_t kNiuConfiguration = 0x100;
constexpr uint32_t kTranslationBit = 14;
constexpr uint64_t kRowsWithoutMulticast = 0x110;
constexpr uint64_t kTranslationTables = 0x118;
constexpr uint64_t kColumnsWithRawY = 0x150;
constexpr uint64_t kRowsWithRawX = 0x154;

// Blackhole's telemetry tags that have a bit for each working unit, and the columns of those bits.
constexpr uint32_t kTensixColumns = 34;
constexpr uint32_t kEthernetTiles = 35;
constexpr uint32_t kDramBanks = 36;
constexpr std::array<uint32_t, 14> kColumnOfBit{1, 16, 2, 15, 3, 14, 4, 13, 5, 12, 6, 11, 7, 10};

SysResult<Translation> read_translation(Card& card, uint32_t noc) {
  const ChipSpec& chip = card.chip();
  const uint64_t niu = chip.nius_in_bar0.at(noc);
  Translation tables{.enabled =
                         has_bit(TRY(card.bar_word(niu + kNiuConfiguration)), kTranslationBit)};
  const uint32_t width = chip.wormhole ? 4 : 5;
  const uint32_t per_word = 32 / width;
  uint64_t next = niu + kTranslationTables;
  for (auto* table : {&tables.x, &tables.y}) {
    for (uint32_t index = 0, word = 0; index < table->size(); ++index) {
      if (index % per_word == 0) word = TRY(card.bar_word(std::exchange(next, next + kWord)));
      table->at(index) = bits_of(word, index % per_word * width, width);
    }
  }
  if (!chip.wormhole) {
    tables.columns_with_raw_y = TRY(card.bar_word(niu + kColumnsWithRawY));
    tables.rows_with_raw_x = TRY(card.bar_word(niu + kRowsWithRawX));
  }
  return tables;
}

template <class Predicate>
void add_tiles(const ChipSpec& chip, TileKind kind, const Predicate& is_fused,
               std::set<Point>& fused) {
  for (uint32_t y = 0; y < chip.grid.y; ++y) {
    for (uint32_t x = 0; x < chip.grid.x; ++x) {
      if (designed_kind(chip, {x, y}) == kind && is_fused(Point{x, y})) fused.insert({x, y});
    }
  }
}

SysResult<std::set<Point>> read_fused_tiles(Card& card) {
  const ChipSpec& chip = card.chip();
  std::set<Point> fused;
  if (chip.wormhole) {
    const uint32_t rows = TRY(card.bar_word(chip.nius_in_bar0[0] + kRowsWithoutMulticast));
    // The Ethernet rows never take a multicast. If their bits are clear, the register is unset.
    if (!has_bit(rows, 0) || !has_bit(rows, 6)) return fail(EPROTO);
    add_tiles(chip, TileKind::kTensix, [&](Point at) { return has_bit(rows, at.y); }, fused);
    return fused;
  }
  Telemetry telemetry = TRY(read_telemetry(card));
  // Until firmware fills in these tags, every tile would seem fused, and none would be cleared.
  constexpr int kFewestBanks = 7;
  if (telemetry[kTensixColumns] == 0 || !telemetry.contains(kEthernetTiles) ||
      std::popcount(telemetry[kDramBanks]) < kFewestBanks) {
    return fail(EPROTO);
  }
  for (uint32_t bit = 0; const uint32_t column : kColumnOfBit) {
    const auto in_column = [&](Point at) { return at.x == column; };
    if (!has_bit(telemetry[kTensixColumns], bit))
      add_tiles(chip, TileKind::kTensix, in_column, fused);
    if (!has_bit(telemetry[kEthernetTiles], bit))
      add_tiles(chip, TileKind::kEthernet, in_column, fused);
    ++bit;
  }
  for (uint32_t bit = 0; const Point bank : dram_banks(chip)) {
    if (!has_bit(telemetry[kDramBanks], bit++)) fused.insert(bank);
  }
  const uint32_t own_column = bits_of(TRY(card.bar_word(chip.node_id_register())), 0, 6);
  add_tiles(chip, TileKind::kPcie, [&](Point at) { return at.x != own_column; }, fused);
  return fused;
}

}  // namespace

SysResult<Telemetry> read_telemetry(Card& card) {
  constexpr Extent kArcRam{0x1000'0000, 0x1008'0000};
  constexpr uint32_t kMostTags = 1024;
  const ChipSpec& chip = card.chip();
  const auto word = [&](uint64_t address) {
    return card.noc_word(chip.arc, chip.arc_base + address);
  };
  const auto ram_word = [&](uint64_t address) -> SysResult<uint32_t> {
    if (!kArcRam.contains(address) || address % kWord != 0) return fail(EPROTO);
    return word(address);
  };
  const uint64_t table = TRY(word(chip.telemetry_table_pointer));
  const uint64_t values = TRY(word(chip.telemetry_data_pointer));
  const uint32_t major_version = bits_of(TRY(ram_word(table)), 16, 8);
  const uint32_t count = TRY(ram_word(table + kWord));
  if (major_version > 1 || count > kMostTags) return fail(EPROTO);
  Telemetry telemetry;
  for (uint64_t index = 0; index < count; ++index) {
    const uint32_t entry = TRY(ram_word(table + ((2 + index) * kWord)));
    telemetry[bits_of(entry, 0, 16)] = TRY(ram_word(values + (bits_of(entry, 16, 16) * kWord)));
  }
  return telemetry;
}

SysResult<Floorplan> read_floorplan(Card& card) {
  const Translation first = TRY(read_translation(card, 0));
  const Translation second = TRY(read_translation(card, 1));
  return Floorplan(card.chip(), {first, second}, TRY(read_fused_tiles(card)));
}

SysResult<bool> is_hung(Card& card) {
  const ChipSpec& chip = card.chip();
  const uint32_t node_id = TRY(card.bar_word(chip.node_id_register()));
  if (node_id == kNoAnswer) return true;
  // Reads the same register again, this time through the NoC.
  const Point own{bits_of(node_id, 0, 6), bits_of(node_id, 6, 6)};
  return TRY(card.noc_word(own, chip.wormhole ? 0xF'FFB2'002C : 0xFFFF'FFFF'FF00'0044)) ==
         kNoAnswer;
}

}  // namespace devgate::drivers::tenstorrent::guard
