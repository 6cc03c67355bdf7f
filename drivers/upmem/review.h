// Reviews a policy's guard rules for UPMEM ranks.
#pragma once

#include <memory>

#include "drivers/api/guard_review.h"
#include "drivers/upmem/guard/chip.h"

namespace devgate::drivers::upmem {

std::unique_ptr<review::GuardReview> make_review(const guard::ChipSpec& chip);

}  // namespace devgate::drivers::upmem
