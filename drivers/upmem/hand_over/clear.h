#pragma once

#include "drivers/api/routine.h"
#include "drivers/upmem/guard/chip.h"

namespace devgate::drivers::upmem {

// Sets the rank up with the policy's values, stops every thread, and zeroes MRAM, WRAM and IRAM.
Result<> stop_and_clear(const guard::ChipSpec& chip, const RoutineTarget& target);

}  // namespace devgate::drivers::upmem
