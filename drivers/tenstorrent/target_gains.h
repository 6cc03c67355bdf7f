#pragma once

#include "drivers/tenstorrent/guard/rules.h"
#include "policy/review/gains.h"

namespace devgate::tenstorrent {

// What the target rules of `now`, which are those of `after`, let the NoC reach and `old` does not.
void add_target_gains(const guard::ChipFacts& chip, const guard::Rules& old,
                      const guard::Rules& now, const Policy& after,
                      std::vector<review::Gain>& gains);

// Whether denials leave nothing of what an allowing rule names.
bool is_all_denied(const guard::ChipFacts& chip, const guard::Rules& rules,
                   const guard::TargetRule& target);

}  // namespace devgate::tenstorrent
