// Any PCI function on vfio-pci. The model of that driver needs a function, which TPUs supply.
#pragma once

#include "drivers/api/family.h"

namespace devgate::drivers::vfio {

std::vector<selftest::Suite> self_tests();

inline constexpr Family kFamily{
    .guards = kNoPart,
    .check_rules = kNoPart,
    .make_guard = kNoPart,
    .only_restricts = kNoPart,
    .make_review = kNoPart,
    .probe = kNoPart,
    .probe_finds_nodes = false,
    .check_fit = kNoPart,
    .show_shares = kNoPart,
    .encode_share = kNoPart,
    .decode_share = kNoPart,
    .find_uncleared = kNoPart,
    .routines = kNoPart,
    .run_routine = kNoPart,
    .attachment_of = kNoPart,
    .agent_columns = kNoPart,
    .models = kNoPart,
    .self_tests = &self_tests,
};

}  // namespace devgate::drivers::vfio
