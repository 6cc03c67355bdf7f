#pragma once

#include "policy/base/result.h"

namespace devgate::broker {

// The error names each feature that devgate needs and that this kernel lacks or forbids.
Result<> check_kernel_features();

}  // namespace devgate::broker
