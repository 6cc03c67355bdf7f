#include "drivers/tenstorrent/guard/targets.h"

#include <fmt/core.h>

#include "drivers/bytes.h"

namespace devgate::tenstorrent::guard {

Checked<Place> Targets::judge(Tile tile, uint64_t address, uint64_t length, Access access) const {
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
  if (reaches_host && !holdings.covers(&HostRange::noc, place->addresses, access)) {
    return refuse(kNotPinned, describe(*place));
  }
  return *place;
}

Checked<Place> Targets::judge(const Destination& destination, uint64_t address, uint64_t length,
                              Access access) const {
  if (!destination.multicast)
    return judge(floorplan.tile_named(destination.noc, destination.end), address, length, access);
  const std::vector<Tile> tiles = floorplan.tiles_of(destination);
  for (const Tile tile : std::span(tiles).subspan(1)) TRY(judge(tile, address, length, access));
  return judge(tiles[0], address, length, access);
}

Checked<> Targets::judge_flags(const Aim& aim, Access access) const {
  if (aim.destination.noc > 1)
    return refuse(rules::kMalformed, fmt::format("noc={}", aim.destination.noc));
  if (!rules.aim) return {};
  if (aim.linked) return refuse(*rules.aim, "linked=1");
  if (aim.ordering == 3) return refuse(*rules.aim, "ordering=3");
  if (aim.destination.multicast && access.read) return refuse(*rules.aim, "a multicast read");
  return {};
}

Checked<> Targets::judge_aim(const Aim& aim, uint64_t window_size) const {
  TRY(judge_flags(aim, kWrite));
  for (const Tile tile : floorplan.tiles_of(aim.destination)) {
    for (const TargetRule& target : rules.targets) {
      if (target.denies_whole_tiles() && target.applies_to(chip, tile)) {
        return refuse(target.rule, describe(Place{tile, {aim.address, aim.address + window_size}}));
      }
    }
  }
  return {};
}

Checked<> Targets::judge_plain_store(const Place& place, std::span<const std::byte> data) const {
  if (initiator_part(chip, place)) return refuse(kRegister, describe(place));
  if (!rules.cores || !touches_soft_reset(place)) return {};
  if (data.size() != kWord || place.addresses.start != kSoftReset)
    return refuse(kRegister, describe(place));
  constexpr uint32_t kAllCoresHeld = 0x4'7800;
  const auto value = copy_as<uint32_t>(data);
  if ((value & kAllCoresHeld) == kAllCoresHeld) return {};
  return refuse(*rules.cores, fmt::format("{} value={:#x}", describe(place), value));
}

}  // namespace devgate::tenstorrent::guard
