// Reviews a policy's guard rules for UPMEM ranks.
#pragma once

#include <memory>

#include "drivers/guard_review.h"
#include "drivers/upmem/guard/chip.h"

namespace devgate::upmem {

std::unique_ptr<review::GuardReview> make_review(const guard::ChipFacts& chip);

}  // namespace devgate::upmem
