// What sysfs would say of a modelled card, behind an IOMMU and idle.
#include <fmt/format.h>

#include "drivers/sysfs/model_pci.h"
#include "drivers/tenstorrent/model/model.h"
#include "drivers/tenstorrent/model/telemetry.h"

namespace devgate::drivers::tenstorrent::model {
namespace {

constexpr uint32_t kAcceleratorClass = 0x12'0000;

uint32_t revision_of(const Spec& spec) { return spec.wormhole() ? 1 : 0; }

std::string decimal(uint32_t value) { return fmt::format("{}\n", value); }
std::string pci_id(uint16_t value) { return fmt::format("{:#06x}\n", value); }
std::string serial(uint64_t value) { return fmt::format("{:016X}\n", value); }

std::string version(uint32_t value) {
  return fmt::format("{}.{}.{}.{}\n", value >> 24, value >> 16 & 0xFF, value >> 8 & 0xFF,
                     value & 0xFF);
}

Attributes pci_function_files(Chip chip) {
  const Spec& spec = spec_of(chip);
  const std::string speed = spec.wormhole() ? "16.0 GT/s PCIe\n" : "32.0 GT/s PCIe\n";
  return {
      {"subsystem_vendor", pci_id(kVendorId)},
      {"subsystem_device", pci_id(spec.subsystem_id)},
      {"class", fmt::format("{:#08x}\n", kAcceleratorClass)},
      {"revision", fmt::format("{:#04x}\n", revision_of(spec))},
      {"resource", resource_table({512 * kMiB, 0, kMiB, 0, spec.bar4_size})},
      {"current_link_speed", speed},
      {"max_link_speed", speed},
      {"current_link_width", "16\n"},
      {"max_link_width", "16\n"},
  };
}

Attributes class_device_files(Chip chip) {
  const Spec& spec = spec_of(chip);
  return {
      {"tt_card_type", fmt::format("{}\n", spec.card)},
      {"tt_serial", serial(spec.board_id)},
      {"tt_asic_id", serial(spec.asic_id)},
      {"tt_aiclk", decimal(spec.idle_megahertz)},
      {"tt_axiclk", decimal(kAxiMegahertz)},
      {"tt_arcclk", decimal(kArcMegahertz)},
      {"tt_fw_bundle_ver", version(kFirmwareBundleVersion)},
      {"tt_m3app_fw_ver", version(kBoardFirmwareVersion)},
  };
}

}  // namespace

ModelSysfs sysfs_of(Chip chip) {
  const std::string release = fmt::to_string(fmt::join(kDriverVersion, "."));
  return {.driver = "tenstorrent model",
          .driver_version = release,
          .function = pci_function_files(chip),
          .device_class = "tenstorrent",
          .prefix = "tenstorrent!",
          .node = class_device_files(chip),
          .iommu_group = {{"type", "DMA-FQ\n"}},
          .module = {{"version", release + "\n"}}};
}

}  // namespace devgate::drivers::tenstorrent::model
