// Reviews a policy's guard rules for Tenstorrent cards.
#pragma once

#include <memory>

#include "drivers/api/guard_review.h"
#include "drivers/tenstorrent/guard/chip.h"

namespace devgate::drivers::tenstorrent {

std::unique_ptr<review::GuardReview> make_review(const guard::ChipSpec& chip);

}  // namespace devgate::drivers::tenstorrent
