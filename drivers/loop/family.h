// Linux's loop devices.
#pragma once

#include "drivers/api/family.h"
#include "drivers/loop/hand_over.h"
#include "drivers/sysfs/sysfs.h"

namespace devgate::drivers::loop {

inline constexpr auto kRoutines = std::to_array<std::string_view>({"empty-loop-device"});

// The driver makes this directory anew for each file.
inline std::string attachment_of(const Device& device) {
  if (device.anchors.empty()) return "";
  const Sysfs sysfs("/sys");
  const std::string dir = device.anchors.front() + "/loop";
  return sysfs.has(dir) ? sysfs.identity({dir}) : "";
}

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
    .routines = kRoutines,
    .run_routine = [](std::string_view /*name*/,
                      const RoutineTarget& target) { return empty(target); },
    .attachment_of = &attachment_of,
    .agent_columns = kNoPart,
    .models = kNoPart,
    .self_tests = kNoPart,
};

}  // namespace devgate::drivers::loop
