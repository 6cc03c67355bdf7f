// What reviews of a policy need to know of its rules for a rank.
#pragma once

#include <memory>

#include "drivers/guard_review.h"
#include "drivers/upmem/guard/chip.h"

namespace devgate::upmem {

std::unique_ptr<review::GuardReview> make_review(const guard::ChipFacts& chip);

}  // namespace devgate::upmem
