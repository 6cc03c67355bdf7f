// Reviews a policy for the gasket driver.
#pragma once

#include <memory>

#include "drivers/guard_review.h"

namespace devgate::tpu {

std::unique_ptr<review::GuardReview> make_review();

}  // namespace devgate::tpu
