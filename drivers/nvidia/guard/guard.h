// The guard of NVIDIA's GPUs. The driver's handles are host-wide, and its control node knows every
// GPU, so this keeps a sandbox to its own.
#pragma once

#include "drivers/guard.h"
#include "policy/policy.h"

namespace devgate::nvidia::guard {

Result<std::unique_ptr<Guard>> make_guard(const Policy& policy);

}  // namespace devgate::nvidia::guard
