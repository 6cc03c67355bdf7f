// The guard of NVIDIA's GPUs. The driver's handles are host-wide, and its control node knows every
// GPU, so this keeps a sandbox to its own.
#pragma once

#include "drivers/guard.h"
#include "policy/policy.h"

namespace devgate::nvidia::guard {

// The policy has no rule for the guard, and its table has no role that the guard does not know.
Result<> check_rules(const Policy& policy);

Result<std::unique_ptr<Guard>> make_guard(const Policy& policy);

}  // namespace devgate::nvidia::guard
