// Reviews a policy's guard rules for AMD GPUs.
#pragma once

#include <memory>

#include "drivers/guard_review.h"

namespace devgate::amd {

std::unique_ptr<review::GuardReview> make_review();

}  // namespace devgate::amd
