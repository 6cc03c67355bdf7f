#include "drivers/tpu/model/sysfs_files.h"

#include <fmt/core.h>

#include <array>

#include "drivers/tpu/common/gasket_abi.h"

namespace devgate::drivers::tpu {
namespace {

// `sizes` has the six BARs and the ROM.
Attributes pci_attributes(const std::array<uint64_t, 7>& sizes) {
  Attributes attributes{{"subsystem_vendor", "0x1ae0\n"},
                        {"subsystem_device", "0x00f2\n"},
                        {"revision", "0x01\n"},
                        {"class", "0x120000\n"},
                        {"enable", "1\n"}};
  constexpr uint64_t kMemoryResource = 0x40200;
  for (uint64_t index = 0; const uint64_t size : sizes) {
    const uint64_t start = size == 0 ? 0 : (index + 1) << 32;
    attributes["resource"] +=
        fmt::format("{:#018x} {:#018x} {:#018x}\n", start, size == 0 ? 0 : start + size - 1,
                    size == 0 ? 0 : kMemoryResource);
    if (size != 0) attributes[fmt::format("resource{}", index)] = "";
    ++index;
  }
  return attributes;
}

}  // namespace

ModelSysfs gasket_sysfs(const std::string& pci_address) {
  const std::string version = "0.0.1";
  return {.driver = "gasket model",
          .driver_version = version,
          .function = pci_attributes({kBar0Size, 0, kBar2Size}),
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
          .function = pci_attributes({1 << 20, 0, 16 << 20, 0, 64 << 10}),
          .device_class = "vfio-dev",
          .prefix = "vfio",
          .node = {}};
}

}  // namespace devgate::drivers::tpu
