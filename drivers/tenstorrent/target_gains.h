#pragma once

#include "drivers/tenstorrent/guard/rules.h"
#include "policy/review/gains.h"

namespace devgate::tenstorrent {

// Adds what the target rules in `now` let the NoC reach and those in `old` do not. `now` holds the
// rules of `after`.
void add_target_gains(const guard::ChipFacts& chip, const guard::Rules& old,
                      const guard::Rules& now, const Policy& after,
                      std::vector<review::Gain>& gains);

// Whether denying rules cover everything that the allowing rule `target` names.
bool is_all_denied(const guard::ChipFacts& chip, const guard::Rules& rules,
                   const guard::TargetRule& target);

}  // namespace devgate::tenstorrent
