#include "drivers/tpu/model/sysfs_files.h"

#include <fmt/core.h>

#include <array>

#include "drivers/sysfs/model_pci.h"
#include "drivers/tpu/common/gasket_abi.h"

namespace devgate::drivers::tpu {
namespace {

Attributes function_files(const std::array<uint64_t, 6>& bar_sizes) {
  return {{"subsystem_vendor", "0x1ae0\n"},
          {"subsystem_device", "0x00f2\n"},
          {"revision", "0x01\n"},
          {"resource", resource_table(bar_sizes)}};
}

}  // namespace

ModelSysfs gasket_sysfs(const std::string& pci_address) {
  const std::string version = "0.0.1";
  return {.driver = "gasket model",
          .driver_version = version,
          .function = function_files({kBar0Size, 0, kBar2Size}),
          .device_class = "accel",
          .prefix = "accel",
          .node = {{"pci_address", pci_address + "\n"},
                   {"driver_version", version + "\n"},
                   {"framework_version", "1.1.1\n"},
                   {"chip_model", "model\n"},
                   {"status", "ALIVE\n"},
                   {"reset_count", "0\n"},
                   {"write_open_count", "0\n"},
                   {"is_device_owned", "0\n"},
                   {"device_owner", "0\n"},
                   {"interrupt_counts", "0x00: 0\n"},
                   {"user_mem_ranges",
                    fmt::format("{:#010x}-{:#010x}\n{:#010x}-{:#010x}\n", kBar0Offset,
                                kBar0Offset + kBar0Size, kBar2Offset, kBar2Offset + kBar2Size)},
                   {"bar_offsets", fmt::format("0: {:#x}\n2: {:#x}\n", kBar0Offset, kBar2Offset)},
                   {"bar_sizes", fmt::format("0: {:#x}\n2: {:#x}\n", kBar0Size, kBar2Size)}}};
}

ModelSysfs vfio_sysfs(const std::string& /*pci_address*/) {
  return {.driver = "vfio-pci model",
          .driver_version = "linux-6.12",
          .function = function_files({1 << 20, 0, 16 << 20, 0, 64 << 10}),
          .device_class = "vfio-dev",
          .prefix = "vfio",
          .node = {}};
}

}  // namespace devgate::drivers::tpu
