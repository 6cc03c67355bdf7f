// AMD's GPUs, through the compute driver (KFD).
#pragma once

#include "drivers/amd/agent.h"
#include "drivers/amd/guard/guard.h"
#include "drivers/amd/model/model.h"
#include "drivers/amd/model/topology.h"
#include "drivers/amd/review.h"
#include "drivers/amd/share.h"
#include "drivers/amd/share_encoding.h"
#include "drivers/amd/survey.h"
#include "drivers/amd/topology_source.h"
#include "drivers/amd/topology_view.h"
#include "drivers/family.h"

namespace devgate::amd {

inline constexpr auto kGuards = std::to_array<std::string_view>({"kfd"});

template <Chip kChip>
constexpr ModelEntry model_entry(std::string_view name, std::string_view pci_id) {
  return {{.name = name,
           .profile = "amdgpu",
           .pci_id = pci_id,
           .major_number = 226,
           .sysfs = [](const std::string& /*pci_address*/) { return model::sysfs_of(kChip); },
           .first_number = model::kFirstRenderMinor,
           .serves_all = true,
           .topology =
               [](uint32_t devices, const ModelFaults& faults) {
                 return model::topology_of(kChip, devices, faults.older_driver);
               }},
          [](ModelHost& host, const ModelSettings& settings) {
            return make_model(kChip, host, settings);
          }};
}

inline constexpr std::array kModels{model_entry<Chip::kMi210>("sim:mi210", "1002:740f"),
                                    model_entry<Chip::kMi300X>("sim:mi300x", "1002:74a1")};

std::vector<selftest::Suite> self_tests();

inline constexpr Family kFamily{
    .guards = kGuards,
    .check_rules = &check_rules,
    .make_guard = &guard::make_guard,
    .only_restricts =
        [](const GuardRule& rule) {
          return rule_says(rule, "check", {"gpus", "compute-units", "priority", "same-address"});
        },
    .make_review = [](const Profile& /*profile*/) { return make_review(); },
    .survey = [](const Profile& /*profile*/, const Sysfs* host,
                 Device& gpu) { return survey(topology_with(host, std::array{&gpu}), gpu); },
    .survey_finds_nodes = false,
    .check_fit =
        [](const Policy& policy, const Device& gpu) {
          return share_of(policy, gpu).map([](const Share& /*share*/) {});
        },
    .show_shares =
        [](const Policy& policy, const Sysfs& host, std::span<Device* const> gpus) {
          return show_shares(topology_with(&host, gpus), policy, gpus);
        },
    .encode_share = &encode_share,
    .decode_share = &decode_share,
    .find_uncleared = kNoPart,
    .routines = kNoPart,
    .run_routine = kNoPart,
    .attachment_of = kNoPart,
    .agent_columns = &agent_columns,
    .models = kModels,
    .self_tests = &self_tests,
};

}  // namespace devgate::amd
