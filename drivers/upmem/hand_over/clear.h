#pragma once

#include "drivers/routine.h"
#include "drivers/upmem/guard/chip.h"

namespace devgate::upmem {

// Sets the rank up with the policy's values, stops every thread, and zeroes MRAM, WRAM and IRAM.
Result<> stop_and_clear(const guard::ChipFacts& chip, const RoutineTarget& target);

}  // namespace devgate::upmem
