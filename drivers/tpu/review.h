// Reviews a policy for the gasket driver.
#pragma once

#include <memory>

#include "drivers/api/guard_review.h"

namespace devgate::drivers::tpu {

std::unique_ptr<review::GuardReview> make_review();

}  // namespace devgate::drivers::tpu
