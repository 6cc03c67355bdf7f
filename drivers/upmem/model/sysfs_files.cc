// What sysfs would say of the first rank of a DIMM that is idle and has no defects.
#include <fmt/core.h>

#include <string>

#include "drivers/upmem/common/abi.h"
#include "drivers/upmem/model/model.h"
#include "drivers/upmem/model/spec.h"

namespace devgate::drivers::upmem::model {
namespace {

constexpr uint8_t kRanksPerDimm = 2;

std::string decimal(uint64_t value) { return fmt::format("{}\n", value); }

std::string byte_order() {
  std::string text;
  for (size_t ci = 0; ci < kCis; ++ci) text += fmt::format("{:#018x} ", kByteOrder);
  return text + "\n";
}

// The zeros say that no DPU is disabled and no memory needs repair.
std::string dimm_vpd() {
  constexpr char kSize = 112;
  std::string bytes = "UPMV";
  bytes.resize(kSize);
  bytes[5] = 0x40;  // format 0x4000
  bytes[8] = kSize;
  bytes[10] = kRanksPerDimm;
  return bytes;
}

Attributes rank_files(const Spec& spec) {
  return {
      {"dpu_chip_id", decimal(spec.chip_id)},
      {"nb_ci", decimal(kCis)},
      {"nb_dpus_per_ci", decimal(kDpusPerCi)},
      {"mram_size", decimal(kMramBytes)},
      {"capabilities", "0x3\n"},
      {"fck_frequency", decimal(spec.fck_megahertz)},
      {"clock_division", decimal(kClockDivision)},
      {"rank_id", "0\n"},
      {"channel_id", "0\n"},
      {"backend_id", "0\n"},
      {"rank_index", "0\n"},
      {"rank_count", decimal(kRanksPerDimm)},
      {"byte_order", byte_order()},
      {"dimm_vpd", dimm_vpd()},
      {"is_owned", "0\n"},
      {"usage_count", "0\n"},
      {"mcu_version", "model\n"},
      {"part_number", "model\n"},
      {"serial_number", "00000000\n"},
      {"mode", "0\n"},
      {"debug_mode", "0\n"},
      {"signal_led", ""},
  };
}

}  // namespace

ModelSysfs sysfs_of(Chip chip) {
  return {.driver = "dpu model",
          .driver_version = "7.1",
          .function = {},
          .device_class = "dpu_rank",
          .prefix = "dpu_rank",
          .node = rank_files(spec_of(chip)),
          .iommu_group = {},
          .module = {{"version", "7.1\n"}}};
}

}  // namespace devgate::drivers::upmem::model
