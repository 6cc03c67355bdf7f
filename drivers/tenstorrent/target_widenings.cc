// The rules' ranges give the places where two policies may differ. The target guard checks each.
#include "drivers/tenstorrent/target_widenings.h"

#include <fmt/core.h>

#include "drivers/tenstorrent/guard/targets.h"
#include "policy/review/draft.h"

namespace devgate::drivers::tenstorrent {
namespace {

using namespace guard;
using review::Widening;

// Any tile may be fused off, and any position may have no tile.
std::vector<Tile> tiles_of(const ChipSpec& chip, const TargetRule& target) {
  std::vector<Tile> tiles;
  for (const TileKind kind : target.kinds) {
    const bool is_anywhere = kind == TileKind::kFused || kind == TileKind::kMissing;
    for (uint32_t index = 0; index < chip.grid.x * chip.grid.y; ++index) {
      const Tile tile{kind, {index % chip.grid.x, index / chip.grid.x}};
      if ((is_anywhere || designed_kind(chip, tile.position) == kind) &&
          target.applies_to(chip, tile))
        tiles.push_back(tile);
    }
  }
  return tiles;
}

std::vector<Extent> denied_in(const ChipSpec& chip, const Rules& rules, Tile tile) {
  std::vector<Extent> ranges;
  for (const TargetRule& target : rules.targets) {
    if (target.denies() && target.applies_to(chip, tile))
      ranges.insert(ranges.end(), target.ranges.begin(), target.ranges.end());
  }
  return review::merged(std::move(ranges));
}

bool one_contains(std::span<const Extent> ranges, Extent inner) {
  return std::ranges::any_of(ranges, [&](Extent range) { return range.contains(inner); });
}

class Comparison {
 public:
  Comparison(const ChipSpec& chip, const Rules& old, const Rules& now)
      : chip_(chip), old_(old), now_(now), floorplan_(chip, {}, {}) {}

  // Looks for a widening in one range that `now` allows.
  std::optional<Widening> widening_in(Tile tile, Extent range, Access access) const {
    if (!may_differ(tile, range, access)) return std::nullopt;
    const std::string_view verb = access.write ? "write" : "read";
    Widening widening{fmt::format("more NoC {}s of {} tiles", verb, name_of(tile.kind)), "",
                      kNoTarget, nullptr, false};
    for (const Extent candidate : candidates_in(range)) {
      const Checked<> earlier = check(old_, tile, candidate, access);
      if (earlier || !check(now_, tile, candidate, access)) continue;
      return Widening{widening.what, fmt::format("{} {}", verb, describe(Place{tile, candidate})),
                      earlier.error().rule};
    }
    return widening;
  }

 private:
  bool may_differ(Tile tile, Extent range, Access access) const {
    const std::vector<Extent> denied = denied_in(chip_, now_, tile);
    if (one_contains(denied, range)) return false;
    const auto allowed_it = [&](const TargetRule& target) {
      return target.access.covers(access) && target.applies_to(chip_, tile) &&
             one_contains(target.ranges, range);
    };
    const auto is_lifted = [&](Extent denial) {
      return denial.overlaps(range) && !one_contains(denied, denial.clipped_to(range));
    };
    return std::ranges::none_of(old_.targets, allowed_it) ||
           std::ranges::any_of(denied_in(chip_, old_, tile), is_lifted);
  }

  // Tries the word after each edge of a rule, and then the bytes around the edge, since a single
  // rule must allow a whole access.
  std::vector<Extent> candidates_in(Extent range) const {
    std::set<uint64_t> edges;
    for (const Rules* rules : {&old_, &now_}) {
      for (const TargetRule& target : rules->targets) {
        for (const Extent each : target.ranges) edges.insert({each.start, each.end});
      }
    }
    std::erase_if(edges, [&](uint64_t edge) { return !range.contains(edge); });
    std::vector<Extent> candidates;
    for (const auto& [before, length] : {std::pair<uint64_t, uint64_t>{0, kWord}, {0, 1}, {1, 2}}) {
      for (const uint64_t edge : edges) {
        const auto candidate = edge < before ? std::nullopt : Extent::of(edge - before, length);
        if (candidate && range.contains(*candidate)) candidates.push_back(*candidate);
      }
    }
    return candidates;
  }

  // A refusal for unpinned memory counts as allowed, since a sandbox can pin what it needs.
  Checked<> check(const Rules& rules, Tile tile, Extent range, Access access) const {
    const Checked<Place> place = Targets{chip_, rules, floorplan_, resources_}.check(
        tile, range.start, range.length(), access);
    if (place || place.error().rule.id == kNotPinned.id) return {};
    return tl::unexpected(place.error());
  }

  const ChipSpec& chip_;
  const Rules& old_;
  const Rules& now_;
  Floorplan floorplan_;
  Resources resources_;
};

void add_tlb_config_widenings(const ChipSpec& chip, const Rules& old, const Rules& now,
                              std::vector<Widening>& widenings) {
  for (const TargetRule& target : old.targets) {
    if (!target.denies_whole_tiles()) continue;
    for (const Tile tile : tiles_of(chip, target)) {
      const auto keeps_it = [&](const TargetRule& other) {
        return other.denies_whole_tiles() && other.applies_to(chip, tile);
      };
      if (std::ranges::any_of(now.targets, keeps_it)) continue;
      widenings.push_back({fmt::format("aiming a window at {} tiles", name_of(tile.kind)),
                           fmt::format("TENSTORRENT_IOCTL_CONFIGURE_TLB for tile ({},{})",
                                       tile.position.x, tile.position.y),
                           target.rule});
      break;
    }
  }
}

}  // namespace

void add_target_widenings(const ChipSpec& chip, const Rules& old, const Rules& now,
                          const policy::Policy& after, std::vector<Widening>& widenings) {
  const Comparison comparison(chip, old, now);
  for (const TargetRule& target : now.targets) {
    if (target.denies()) continue;
    // One widening is kept for each refusing rule, and writes are preferred to reads.
    std::map<std::pair<std::string_view, bool>, Widening> found;
    for (const Tile tile : tiles_of(chip, target)) {
      for (const Extent range : target.ranges) {
        auto widening =
            target.access.write ? comparison.widening_in(tile, range, kWrite) : std::nullopt;
        if (!widening) widening = comparison.widening_in(tile, range, kRead);
        if (widening)
          found.emplace(std::pair(widening->was_refused_by.id, widening->is_certain), *widening);
      }
    }
    for (auto& [key, widening] : found) {
      if (key.first == kNoTarget.id) widening.origin = review::origin_of(after, target.rule.id);
      widenings.push_back(std::move(widening));
    }
  }
  add_tlb_config_widenings(chip, old, now, widenings);
}

bool is_all_denied(const ChipSpec& chip, const Rules& rules, const TargetRule& target) {
  return std::ranges::all_of(tiles_of(chip, target), [&](Tile tile) {
    const std::vector<Extent> denied = denied_in(chip, rules, tile);
    return std::ranges::all_of(target.ranges,
                               [&](Extent range) { return one_contains(denied, range); });
  });
}

}  // namespace devgate::drivers::tenstorrent
