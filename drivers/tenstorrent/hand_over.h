#pragma once

#include "drivers/api/routine.h"
#include "drivers/tenstorrent/guard/chip.h"

namespace devgate::drivers::tenstorrent {

// Resets the chip, which stops its cores, and then writes zeros over its DRAM and L1.
Result<> reset_and_clear(const guard::ChipSpec& chip, const RoutineTarget& target);

}  // namespace devgate::drivers::tenstorrent
