#pragma once

#include <string>

#include "drivers/tenstorrent/guard/chip.h"
#include "policy/policy.h"

namespace devgate::tenstorrent {

// The first thing that the policy allows and `reset_and_clear` is not known to undo. Empty if
// there is none.
std::string find_uncleared(const guard::ChipFacts& chip, const Policy& policy);

}  // namespace devgate::tenstorrent
