#pragma once

#include "policy/result.h"

namespace devgate {

// The error names each feature that devgate needs and that this kernel lacks or forbids.
Result<> check_kernel_features();

}  // namespace devgate
