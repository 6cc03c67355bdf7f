#pragma once

#include "policy/result.h"

namespace devgate {

// Names each feature that devgate needs and this kernel lacks or forbids.
Result<> check_kernel_features();

}  // namespace devgate
