#include "drivers/tenstorrent/guard/place.h"

#include <fmt/core.h>

namespace devgate::drivers::tenstorrent::guard {
namespace {

using enum TileKind;

constexpr uint64_t k4GiB = uint64_t{1} << 32;
constexpr Extent kNius{0xFFB2'0000, 0xFFB4'0000};
constexpr uint64_t kNiuSize = 0x1'0000;
constexpr uint64_t kInitiators = 4;
constexpr uint64_t kArcCrossbar = 0x8'0000'0000;
constexpr uint64_t kArcRam = 0x1000'0000;
constexpr Extent kArcRamAlias{0x2000'0000, 0x2008'0000};

bool has_cores(TileKind kind) { return kind == kTensix || kind == kEthernet; }

bool has_initiators(const ChipSpec& chip, TileKind kind) {
  return has_cores(kind) || (kind == kDram && !chip.wormhole);
}

uint64_t without_alias(const ChipSpec& chip, TileKind kind, uint64_t address) {
  const uint64_t low = address % k4GiB;
  if (kind == kArc && (address - low == kArcCrossbar || address - low == chip.arc_base)) {
    return chip.arc_base + (kArcRamAlias.contains(low) ? low - kArcRamAlias.start + kArcRam : low);
  }
  const bool ignores_upper_bits = chip.wormhole || kind == kDram;
  if (has_initiators(chip, kind) && kNius.contains(ignores_upper_bits ? low : address)) {
    return low - (low % kNiuSize) + (low % (kInitiators * chip.initiator_stride));
  }
  return chip.wormhole && has_cores(kind) ? low : address;
}

Place::Use use_of(const ChipSpec& chip, TileKind kind, Extent addresses) {
  if (kind == kTensix && addresses.end <= chip.tensix_l1_size) return Place::Use::kL1;
  if (kind == kEthernet && addresses.end <= chip.ethernet_l1_size) return Place::Use::kL1;
  if (kind == kDram && addresses.end <= chip.dram_bank_size) return Place::Use::kDram;
  if (kind == kPcie && chip.host_addresses.contains(addresses)) return Place::Use::kHost;
  return Place::Use::kOther;
}

}  // namespace

std::optional<Place> locate(const ChipSpec& chip, Tile tile, Extent addresses) {
  // Below its own registers, Wormhole's ARC tile is wired to the first DRAM bank.
  if (chip.wormhole && tile.kind == kArc && addresses.end <= kArcCrossbar) tile = {kDram, {0, 0}};
  const uint64_t first = without_alias(chip, tile.kind, addresses.start);
  const uint64_t last = without_alias(chip, tile.kind, addresses.end - 1);
  const bool one_segment =
      tile.kind == kPcie || addresses.start / k4GiB == (addresses.end - 1) / k4GiB;
  if (addresses.empty() || !one_segment || last - first != addresses.length() - 1)
    return std::nullopt;
  return Place{tile, {first, last + 1}, use_of(chip, tile.kind, {first, last + 1})};
}

std::optional<InitiatorPart> initiator_part(const ChipSpec& chip, const Place& place) {
  if (place.is_memory() || !has_initiators(chip, place.tile.kind)) return std::nullopt;
  const uint64_t start = place.addresses.start % k4GiB;
  const Extent low{start, start + place.addresses.length()};
  for (uint64_t niu = kNius.start; niu < kNius.end; niu += kNiuSize) {
    for (uint64_t index = 0; index < kInitiators; ++index) {
      const uint64_t base = niu + (index * chip.initiator_stride);
      const Extent registers{base, base + chip.command_register + kWord};
      if (registers.overlaps(low)) return InitiatorPart{low.start - base, registers.contains(low)};
    }
  }
  return std::nullopt;
}

bool touches_soft_reset(const Place& place) {
  return has_cores(place.tile.kind) && place.addresses.overlaps({kSoftReset, kSoftReset + kWord});
}

std::string_view name_of(TileKind kind) {
  constexpr std::array<std::string_view, 8> kNames{"tensix", "ethernet", "dram",  "pcie",
                                                   "arc",    "other",    "fused", "missing"};
  return kNames.at(static_cast<size_t>(kind));
}

std::string describe(const Place& place) {
  return fmt::format("tile=({},{}) kind={} address={:#x} length={:#x}", place.tile.position.x,
                     place.tile.position.y, name_of(place.tile.kind), place.addresses.start,
                     place.addresses.length());
}

}  // namespace devgate::drivers::tenstorrent::guard
