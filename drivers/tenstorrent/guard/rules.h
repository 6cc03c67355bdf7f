// A policy's `guard` rules for these chips. docs/devices/tenstorrent.md says what each checks.
#pragma once

#include <chrono>
#include <optional>
#include <set>
#include <vector>

#include "drivers/tenstorrent/guard/floorplan.h"
#include "policy/rules/policy.h"

namespace devgate::drivers::tenstorrent::guard {

struct TargetRule {
  Rule rule;
  std::set<TileKind> kinds;
  std::set<Point> positions;  // any, if empty
  std::vector<Extent> ranges;
  Access access;  // if empty, the rule denies, whatever other rules allow

  bool applies_to(const ChipSpec& chip, Tile tile) const {
    return kinds.contains(tile.kind) &&
           (positions.empty() || positions.contains(first_tile_of_bank(chip, tile.position)));
  }
  bool denies() const { return access == Access{}; }
  bool denies_whole_tiles() const { return denies() && ranges[0] == Extent{0, ~uint64_t{0}}; }
};

// A firmware message is written as its code ORed with these bits.
inline constexpr uint32_t kCodePrefix = 0xAA00;

struct Rules {
  std::vector<TargetRule> targets;
  std::vector<std::pair<Rule, uint64_t>> lengths;
  std::optional<Rule> aim;
  std::optional<Rule> alignment;
  std::optional<Rule> bounds;
  std::optional<Rule> request_flags;
  std::optional<Rule> pcie_dma;
  std::optional<Rule> cores;
  std::optional<Rule> messages;
  std::vector<uint64_t> message_codes;
  std::optional<Rule> hang;
  std::chrono::seconds hang_period{};
};

Result<Rules> read_rules(const ChipSpec& chip, const policy::Policy& policy);

// These rules apply under every policy, since the other checks depend on them.
inline constexpr Rule kNoTarget{"guard.no-target",
                                "No target rule of the policy allows this access."};
inline constexpr Rule kNotAWindow{"guard.window",
                                  "That is not a window which this file allocated and aimed."};
inline constexpr Rule kFixedWindow{
    "guard.fixed-window", "A direct window keeps its target until its file is released.", EBUSY};
inline constexpr Rule kOnlyDram{"guard.direct",
                                "Only DRAM, and DMA buffers, can be mapped directly."};
inline constexpr Rule kRegister{
    "guard.register",
    "This register can be judged only if the host itself stores whole words to it, in one tile."};
inline constexpr Rule kInitiatorBusy{"guard.initiator-busy",
                                     "The initiator has not yet taken its last request.", EBUSY};
inline constexpr Rule kNotPinned{
    "guard.not-pinned", "That is not memory which this sandbox has pinned for the NoC.", EFAULT};
inline constexpr Rule kUnreachable{"guard.unreachable",
                                   "The card did not give what is needed to judge this.", EIO};
inline constexpr Rule kWindows{"quota.windows", "The quota on windows is used up.", ENOMEM};
inline constexpr Rule kDmaBuffers{"quota.dma-buffers", "The quota on DMA buffers is used up.",
                                  ENOMEM};

template <class T>
Checked<T> from_card(SysResult<T> result, std::string_view step) {
  if (!result) return refuse(kUnreachable.with(result.error().value), std::string(step));
  return detail::succeed<Refusal>(result);
}

}  // namespace devgate::drivers::tenstorrent::guard
