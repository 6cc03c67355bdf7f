#include "drivers/tenstorrent/uncleared.h"

#include <fmt/core.h>

#include <algorithm>

#include "drivers/tenstorrent/guard/place.h"
#include "drivers/tenstorrent/guard/rules.h"

namespace devgate::drivers::tenstorrent {
namespace {

using namespace guard;

// These messages only query, or set the clock, which the firmware sets again when it boots.
constexpr auto kPassingMessages =
    std::to_array<uint64_t>({0x11, 0x2C, 0x34, 0x52, 0x54, 0x57, 0x90});

// The page that the guard emulates, and the registers that take Wormhole's messages.
constexpr Extent kWindowRegisters{0x1FC0'0000, 0x1FD0'0000};
constexpr std::array kMessageRegisters{Extent{0x1FF3'006C, 0x1FF3'0070},
                                       Extent{0x1FF3'0074, 0x1FF3'0078},
                                       Extent{0x1FF3'0100, 0x1FF3'0104}};

// Whether the hand-over zeroes these addresses, the reset sets them, or they are the tenant's own.
bool is_cleared(const ChipSpec& chip, TileKind kind, Extent range) {
  if (kind == TileKind::kDram) return range.end <= chip.dram_bank_size;
  if (kind == TileKind::kEthernet) return chip.free_ethernet_l1.contains(range);
  if (kind == TileKind::kPcie) return chip.host_addresses.contains(range);
  if (kind != TileKind::kTensix || range.end > UINT32_MAX) return false;
  const auto initiator = initiator_part(chip, {{kind, {}}, range});
  return range.end <= chip.tensix_l1_size || range == Extent{kSoftReset, kSoftReset + kWord} ||
         (initiator && initiator->inside);
}

bool is_cleared(const ChipSpec& chip, const std::string& region, Extent offsets) {
  if (region != "bar0") return region != "bar4";  // the guard checks each store to the others
  const auto holds_it = [&](Extent registers) { return registers.contains(offsets); };
  return holds_it(kWindowRegisters) ||
         (chip.wormhole && std::ranges::any_of(kMessageRegisters, holds_it));
}

std::string find_in_targets(const ChipSpec& chip, const Rules& rules) {
  for (const TargetRule& target : rules.targets) {
    for (const TileKind kind : target.kinds) {
      const auto cleared = [&](Extent range) { return is_cleared(chip, kind, range); };
      if (target.access.write && !std::ranges::all_of(target.ranges, cleared))
        return fmt::format("the writes of rule '{}'", target.rule.id);
    }
  }
  return "";
}

std::string find_in_tables(const ChipSpec& chip, const policy::Policy& policy) {
  for (const policy::WindowTable& table : policy.windows) {
    for (const policy::Window& window : table.all()) {
      if (window.mode != policy::Mode::kDeny && window.access.write &&
          !is_cleared(chip, policy.profile.regions[window.region].name, window.offsets))
        return fmt::format("the writes of rule '{}'", window.rule.id);
    }
  }
  for (const policy::Ioctl& ioctl : policy.profile.ioctls) {
    if (ioctl.name == "TENSTORRENT_IOCTL_MAP_PEER_BAR" && policy.ioctls[ioctl.index].reachable())
      return "writing to another card's registers";
  }
  return "";
}

bool has_lasting_messages(const Rules& rules) {
  return !rules.messages || std::ranges::any_of(rules.message_codes, [](uint64_t code) {
    return std::ranges::count(kPassingMessages, code) == 0;
  });
}

}  // namespace

std::string find_uncleared(const ChipSpec& chip, const policy::Policy& policy) {
  const Result<Rules> rules = read_rules(chip, policy);
  if (!rules) return "whatever its unreadable guard rules allow: " + rules.error().message;
  if (!rules->cores) return "running code on the card";
  if (!rules->bounds || !rules->request_flags || rules->lengths.empty())
    return "NoC requests that may write past their targets";
  if (chip.wormhole && has_lasting_messages(*rules)) return "more messages to the firmware";
  const std::string found = find_in_targets(chip, *rules);
  return found.empty() ? find_in_tables(chip, policy) : found;
}

}  // namespace devgate::drivers::tenstorrent
