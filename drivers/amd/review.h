// Reviews a policy's guard rules for AMD GPUs.
#pragma once

#include <memory>

#include "drivers/api/guard_review.h"

namespace devgate::drivers::amd {

std::unique_ptr<review::GuardReview> make_review();

}  // namespace devgate::drivers::amd
