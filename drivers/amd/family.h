// AMD's GPUs, through the compute driver (KFD).
#pragma once

#include "drivers/amd/common/agent.h"
#include "drivers/amd/common/share.h"
#include "drivers/amd/drm_view.h"
#include "drivers/amd/guard/guard.h"
#include "drivers/amd/model/model.h"
#include "drivers/amd/model/topology.h"
#include "drivers/amd/probe.h"
#include "drivers/amd/review.h"
#include "drivers/amd/share_encoding.h"
#include "drivers/amd/topology_source.h"
#include "drivers/amd/topology_view.h"
#include "drivers/api/family.h"

namespace devgate::drivers::amd {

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
// A copy without the factories, since naming kModels at run time would link the models.
inline constexpr std::array kModelInfos{kModels[0].info, kModels[1].info};

std::vector<selftest::Suite> self_tests();

inline constexpr Family kFamily{
    .guards = kGuards,
    .check_rules = &check_rules,
    .make_guard = &guard::make_guard,
    .only_restricts =
        [](const policy::GuardRule& rule) {
          return rule_says(rule, "check", {"gpus", "compute-units", "priority", "same-address"});
        },
    .make_review = [](const policy::Profile& /*profile*/) { return make_review(); },
    .probe =
        [](const policy::Profile& /*profile*/, const Sysfs* host, Device& gpu) {
          return probe(topology_with(kModelInfos, host, std::array{&gpu}), gpu);
        },
    .probe_finds_nodes = false,
    .check_fit =
        [](const policy::Policy& policy, const Device& gpu) {
          return share_of(policy, gpu).map([](const Share& /*share*/) {});
        },
    .show_shares = [](const policy::Policy& policy, const Sysfs& host,
                      std::span<Device* const> gpus) -> Result<> {
      for (Device* gpu : gpus) TRY(show_drm(host, policy, *gpu));
      return show_shares(topology_with(kModelInfos, &host, gpus), policy, gpus);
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

}  // namespace devgate::drivers::amd
