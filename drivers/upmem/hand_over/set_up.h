// Initialises a rank. The last close leaves the clock too slow for MRAM, or a faulted rank
// unchanged.
#pragma once

#include "drivers/upmem/guard/rules.h"
#include "drivers/upmem/hand_over/rank.h"

namespace devgate::drivers::upmem::hand_over {

// Takes the steps of the vendor's allocation, in their order, with the policy's values.
Result<> set_up(const guard::ChipSpec& chip, const guard::Rules& rules, Rank& rank);

}  // namespace devgate::drivers::upmem::hand_over
