#pragma once

#include "drivers/tenstorrent/guard/rules.h"
#include "policy/review/widenings.h"

namespace devgate::drivers::tenstorrent {

// Adds what the target rules in `now` let the NoC reach and those in `old` do not. `now` holds the
// rules of `after`.
void add_target_widenings(const guard::ChipSpec& chip, const guard::Rules& old,
                          const guard::Rules& now, const policy::Policy& after,
                          std::vector<review::Widening>& widenings);

// Whether denying rules cover everything that the allowing rule `target` names.
bool is_all_denied(const guard::ChipSpec& chip, const guard::Rules& rules,
                   const guard::TargetRule& target);

}  // namespace devgate::drivers::tenstorrent
