#include "drivers/tenstorrent/guard/targets.h"

#include <fmt/core.h>

#include "drivers/api/bytes.h"

namespace devgate::drivers::tenstorrent::guard {

Checked<Place> Targets::check(Tile tile, uint64_t address, uint64_t length, Access access) const {
  const auto addresses = Extent::of(address, length);
  const auto place = addresses ? locate(chip, tile, *addresses) : std::nullopt;
  if (!place) {
    return refuse(kNoTarget,
                  fmt::format("address={:#x} length={:#x} runs into an alias", address, length));
  }
  // Clients use the ARC's aliases. Other aliases are partly presumed, so they only add denials.
  const bool trusts_alias = tile.kind == TileKind::kArc;
  bool allowed = false;
  for (const TargetRule& target : rules.targets) {
    if (!target.applies_to(chip, place->tile)) continue;
    for (const Extent range : target.ranges) {
      if (target.denies() && range.overlaps(place->addresses))
        return refuse(target.rule, describe(*place));
      allowed |= target.access.covers(access) && range.contains(place->addresses) &&
                 (trusts_alias || range.contains(*addresses));
    }
  }
  if (!allowed) return refuse(kNoTarget, describe(*place) + (access.write ? " write" : " read"));
  const bool reaches_host =
      place->tile.kind == TileKind::kPcie && chip.host_addresses.overlaps(place->addresses);
  if (reaches_host && !resources.covers(&HostRange::noc, place->addresses, access)) {
    return refuse(kNotPinned, describe(*place));
  }
  return *place;
}

Checked<Place> Targets::check(const Destination& destination, uint64_t address, uint64_t length,
                              Access access) const {
  if (!destination.multicast)
    return check(floorplan.tile_named(destination.noc, destination.end), address, length, access);
  const std::vector<Tile> tiles = floorplan.tiles_of(destination);
  for (const Tile tile : std::span(tiles).subspan(1)) TRY(check(tile, address, length, access));
  return check(tiles[0], address, length, access);
}

Checked<> Targets::check_flags(const TlbConfig& tlb, Access access) const {
  if (tlb.destination.noc > 1)
    return refuse(rules::kMalformed, fmt::format("noc={}", tlb.destination.noc));
  if (!rules.aim) return {};
  if (tlb.linked) return refuse(*rules.aim, "linked=1");
  if (tlb.ordering == 3) return refuse(*rules.aim, "ordering=3");
  if (tlb.destination.multicast && access.read) return refuse(*rules.aim, "a multicast read");
  return {};
}

Checked<> Targets::check_tlb_config(const TlbConfig& tlb, uint64_t window_size) const {
  TRY(check_flags(tlb, kWrite));
  for (const Tile tile : floorplan.tiles_of(tlb.destination)) {
    for (const TargetRule& target : rules.targets) {
      if (target.denies_whole_tiles() && target.applies_to(chip, tile)) {
        return refuse(target.rule, describe(Place{tile, {tlb.address, tlb.address + window_size}}));
      }
    }
  }
  return {};
}

Checked<> Targets::check_plain_store(const Place& place, std::span<const std::byte> data) const {
  if (initiator_part(chip, place)) return refuse(kRegister, describe(place));
  if (!rules.cores || !touches_soft_reset(place)) return {};
  if (data.size() != kWord || place.addresses.start != kSoftReset)
    return refuse(kRegister, describe(place));
  constexpr uint32_t kAllCoresHeld = 0x4'7800;
  const auto value = copy_as<uint32_t>(data);
  if ((value & kAllCoresHeld) == kAllCoresHeld) return {};
  return refuse(*rules.cores, fmt::format("{} value={:#x}", describe(place), value));
}

}  // namespace devgate::drivers::tenstorrent::guard
