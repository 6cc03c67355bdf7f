// Google's TPUs, on the gasket driver or on vfio-pci.
#pragma once

#include "drivers/api/family.h"
#include "drivers/tpu/guard/guard.h"
#include "drivers/tpu/model/model.h"
#include "drivers/tpu/model/sysfs_files.h"
#include "drivers/tpu/review.h"

namespace devgate::drivers::tpu {

inline constexpr auto kGuards = std::to_array<std::string_view>({"gasket"});

template <Chip kChip>
constexpr ModelEntry on_gasket(std::string_view name, std::string_view profile,
                               std::string_view pci_id) {
  return {{.name = name,
           .profile = profile,
           .pci_id = pci_id,
           .major_number = 121,
           .sysfs = &gasket_sysfs},
          [](ModelHost& host, const ModelSettings& settings) {
            return make_model(kChip, host, settings.faults);
          }};
}

template <uint16_t kDeviceId>
constexpr ModelEntry on_vfio_pci(std::string_view name, std::string_view profile,
                                 std::string_view pci_id) {
  return {{.name = name,
           .profile = profile,
           .pci_id = pci_id,
           .major_number = 243,
           .misc_minor_number = 196,
           .sysfs = &vfio_sysfs},
          [](ModelHost& host, const ModelSettings& settings) {
            return make_vfio_model(kDeviceId, host, settings);
          }};
}

inline constexpr std::array kModels{
    on_gasket<Chip::kV4>("sim:tpu-v4", "tpu-v4", "1ae0:005e"),
    on_gasket<Chip::kV4Lite>("sim:tpu-v4lite", "tpu-v4lite", "1ae0:0056"),
    on_vfio_pci<0x0063>("sim:tpu-v5e", "tpu-v5e", "1ae0:0063"),
    on_vfio_pci<0x0062>("sim:tpu-v5p", "tpu-v5p", "1ae0:0062"),
    on_vfio_pci<0x006f>("sim:tpu-v6e", "tpu-v6e", "1ae0:006f"),
    // Of this chip's two IDs, the one that JAX and tpu-info know.
    on_vfio_pci<0x0076>("sim:tpu-v6p", "tpu-v6p", "1ae0:0076"),
};

std::vector<selftest::Suite> self_tests();

inline constexpr Family kFamily{
    .guards = kGuards,
    .check_rules = kNoPart,
    .make_guard = [](const policy::Policy& /*policy*/) -> Result<std::unique_ptr<Guard>> {
      return make_gasket_guard();
    },
    .only_restricts = kNoPart,
    .make_review = [](const policy::Profile& /*profile*/) { return make_review(); },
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
    .models = kModels,
    .self_tests = &self_tests,
};

}  // namespace devgate::drivers::tpu
