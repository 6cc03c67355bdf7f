#pragma once

#include <string>

#include "drivers/tenstorrent/guard/chip.h"
#include "policy/rules/policy.h"

namespace devgate::drivers::tenstorrent {

// The first thing that the policy allows and `reset_and_clear` is not known to undo. Empty if
// there is none.
std::string find_uncleared(const guard::ChipSpec& chip, const policy::Policy& policy);

}  // namespace devgate::drivers::tenstorrent
