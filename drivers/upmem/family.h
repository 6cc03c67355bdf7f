// UPMEM's ranks of DPUs.
#pragma once

#include "drivers/api/family.h"
#include "drivers/upmem/guard/guard.h"
#include "drivers/upmem/guard/rules.h"
#include "drivers/upmem/hand_over/clear.h"
#include "drivers/upmem/model/model.h"
#include "drivers/upmem/review.h"

namespace devgate::drivers::upmem {

inline constexpr auto kGuards = std::to_array<std::string_view>({"upmem-v1a", "upmem-v1b"});
inline constexpr auto kRoutines =
    std::to_array<std::string_view>({"stop-and-clear-upmem-v1a", "stop-and-clear-upmem-v1b"});

// The name of a guard or a routine ends in that of its chip.
inline const guard::ChipSpec& chip_named(std::string_view name) {
  return name.ends_with("v1a") ? guard::kV1A : guard::kV1B;
}

// A rule that checks `values` lists what may be sent, so it allows.
inline bool only_restricts(const policy::GuardRule& rule) {
  return rule_says(rule, "check", {"memory", "threads", "targets"});
}

template <Chip kChip>
constexpr ModelEntry model_entry(std::string_view name, std::string_view profile) {
  return {{.name = name,
           .profile = profile,
           .major_number = 239,
           .sysfs = [](const std::string& /*pci_address*/) { return model::sysfs_of(kChip); }},
          [](ModelHost& host, const ModelSettings& settings) {
            return make_model(kChip, host, settings);
          }};
}

inline constexpr std::array kModels{model_entry<Chip::kV1A>("sim:upmem-v1a", "upmem-v1a"),
                                    model_entry<Chip::kV1B>("sim:upmem-v1b", "upmem-v1b")};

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
    .find_uncleared = kNoPart,
    .routines = kRoutines,
    .run_routine =
        [](std::string_view name, const RoutineTarget& target) {
          return stop_and_clear(chip_named(name), target);
        },
    .attachment_of = kNoPart,
    .agent_columns = kNoPart,
    .models = kModels,
    .self_tests = &self_tests,
};

}  // namespace devgate::drivers::upmem
