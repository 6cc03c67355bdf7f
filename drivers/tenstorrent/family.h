// Tenstorrent's Wormhole and Blackhole cards.
#pragma once

#include "drivers/api/family.h"
#include "drivers/tenstorrent/guard/guard.h"
#include "drivers/tenstorrent/guard/rules.h"
#include "drivers/tenstorrent/hand_over.h"
#include "drivers/tenstorrent/model/model.h"
#include "drivers/tenstorrent/review.h"
#include "drivers/tenstorrent/uncleared.h"

namespace devgate::drivers::tenstorrent {

inline constexpr auto kGuards = std::to_array<std::string_view>({"wormhole", "blackhole"});
inline constexpr auto kRoutines =
    std::to_array<std::string_view>({"reset-and-clear-wormhole", "reset-and-clear-blackhole"});

// The name of a guard or a routine ends in that of its chip.
inline const guard::ChipSpec& chip_named(std::string_view name) {
  return name.ends_with("wormhole") ? guard::kWormhole : guard::kBlackhole;
}

inline bool only_restricts(const policy::GuardRule& rule) {
  // Any other target allows, and `hang` can put a card in quarantine.
  if (rule_says(rule, "check", {"target"})) return rule_says(rule, "access", {"none"});
  return rule_says(rule, "check", {"length", "aim", "cores", "messages"});
}

template <Chip kChip>
constexpr ModelEntry model_entry(std::string_view name, std::string_view profile,
                                 std::string_view pci_id) {
  return {{.name = name,
           .profile = profile,
           .pci_id = pci_id,
           .major_number = 241,
           .sysfs = [](const std::string& /*pci_address*/) { return model::sysfs_of(kChip); }},
          [](ModelHost& host, const ModelSettings& settings) {
            return make_model(kChip, host, settings);
          }};
}

inline constexpr std::array kModels{
    model_entry<Chip::kWormhole>("sim:wormhole", "wormhole", "1e52:401e"),
    model_entry<Chip::kBlackhole>("sim:blackhole", "blackhole", "1e52:b140")};

std::vector<selftest::Suite> self_tests();

inline constexpr Family kFamily{
    .guards = kGuards,
    .check_rules = [](const policy::Policy& policy) -> Result<> {
      TRY(guard::read_rules(chip_named(policy.profile.guard), policy));
      return {};
    },
    .make_guard =
        [](const policy::Policy& policy) {
          return guard::make_guard(chip_named(policy.profile.guard), policy);
        },
    .only_restricts = &only_restricts,
    .make_review =
        [](const policy::Profile& profile) { return make_review(chip_named(profile.guard)); },
    .probe = kNoPart,
    .probe_finds_nodes = false,
    .check_fit = kNoPart,
    .show_shares = kNoPart,
    .encode_share = kNoPart,
    .decode_share = kNoPart,
    .find_uncleared =
        [](const policy::Policy& policy) {
          return find_uncleared(chip_named(policy.profile.guard), policy);
        },
    .routines = kRoutines,
    .run_routine =
        [](std::string_view name, const RoutineTarget& target) {
          return reset_and_clear(chip_named(name), target);
        },
    .attachment_of = kNoPart,
    .agent_columns = kNoPart,
    .models = kModels,
    .self_tests = &self_tests,
};

}  // namespace devgate::drivers::tenstorrent
