// Reviews a policy's guard rules for Tenstorrent cards.
#pragma once

#include <memory>

#include "drivers/guard_review.h"
#include "drivers/tenstorrent/guard/chip.h"

namespace devgate::tenstorrent {

std::unique_ptr<review::GuardReview> make_review(const guard::ChipFacts& chip);

}  // namespace devgate::tenstorrent
