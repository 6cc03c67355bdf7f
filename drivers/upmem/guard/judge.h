// Verdicts on a command and on a transfer, from the chip's limits and the policy's rules.
#pragma once

#include <array>

#include "drivers/upmem/abi.h"
#include "drivers/upmem/guard/rules.h"
#include "drivers/upmem/guard/shadow.h"

namespace devgate::upmem::guard {

using Shadows = std::array<Shadow, kCis>;

struct Judge {
  const ChipFacts& chip;
  Rules rules;

  // `dpus` are the selected ones, as a set of the rank's.
  Checked<> command(const Command& command, uint64_t dpus) const;

  Checked<> access(Memory memory, Extent range, uint64_t dpus, bool write) const;
  Checked<> read(const dpu_transfer_mram& transfer) const;

  // Gives zeros to the null slots of the rows that are written.
  Checked<> write(dpu_transfer_mram& transfer, const Shadows& shadows) const;

  static Checked<> slice(const dpu_configuration_slice_info& slice);
};

}  // namespace devgate::upmem::guard
