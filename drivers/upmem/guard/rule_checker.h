// Checks commands and transfers against the chip's limits and the policy's rules.
#pragma once

#include <array>

#include "drivers/upmem/common/abi.h"
#include "drivers/upmem/guard/rules.h"
#include "drivers/upmem/guard/shadow.h"

namespace devgate::drivers::upmem::guard {

using Shadows = std::array<Shadow, kCis>;

struct RuleChecker {
  const ChipSpec& chip;
  Rules rules;

  // `dpus` has a bit for each selected DPU of the rank.
  Checked<> command(const Command& command, uint64_t dpus) const;

  Checked<> access(Memory memory, Extent range, uint64_t dpus, bool write) const;
  Checked<> read(const dpu_transfer_mram& transfer) const;

  // Also gives a buffer of zeros to each null slot in the rows that are written.
  Checked<> write(dpu_transfer_mram& transfer, const Shadows& shadows) const;

  static Checked<> slice(const dpu_configuration_slice_info& slice);
};

}  // namespace devgate::drivers::upmem::guard
