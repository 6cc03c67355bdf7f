// NVIDIA's GPUs.
#pragma once

#include "drivers/api/family.h"
#include "drivers/nvidia/guard/guard.h"
#include "drivers/nvidia/model/model.h"
#include "drivers/nvidia/view.h"

namespace devgate::drivers::nvidia {

inline constexpr auto kGuards = std::to_array<std::string_view>({"nvidia"});

inline constexpr std::array kModels{ModelEntry{{.name = "sim:h100",
                                                .profile = "nvidia-580",
                                                .pci_id = "10de:2330",
                                                .major_number = kMajor,
                                                .sysfs = &model_sysfs,
                                                .serves_all = true},
                                               &make_model}};

std::vector<selftest::Suite> self_tests();

inline constexpr Family kFamily{
    .guards = kGuards,
    .check_rules = &guard::check_rules,
    .make_guard = &guard::make_guard,
    .only_restricts = kNoPart,
    .make_review = kNoPart,  // Its guard takes no rules.
    .probe = &probe,
    .probe_finds_nodes = true,
    .check_fit = kNoPart,
    .show_shares = [](const policy::Policy& /*policy*/, const Sysfs& /*host*/,
                      std::span<Device* const> gpus) { return check_one_driver(gpus); },
    .encode_share = kNoPart,
    .decode_share = kNoPart,
    .find_uncleared = kNoPart,
    .routines = kNoPart,
    .run_routine = kNoPart,
    .attachment_of = kNoPart,
    .agent_columns = kNoPart,
    .models = kModels,
    .self_tests = &self_tests,
};

}  // namespace devgate::drivers::nvidia
