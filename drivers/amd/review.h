// What reviews of a policy need to know of its rules for a GPU.
#pragma once

#include <memory>

#include "drivers/guard_review.h"

namespace devgate::amd {

std::unique_ptr<review::GuardReview> make_review();

}  // namespace devgate::amd
