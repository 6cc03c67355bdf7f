// The guard of NVIDIA's GPUs. The driver's handles are host-wide, and its control node knows every
// GPU, so this keeps a sandbox to its own.
#pragma once

#include "drivers/api/guard.h"
#include "policy/rules/policy.h"

namespace devgate::drivers::nvidia::guard {

// The policy has no rule for the guard, and its table has no role that the guard does not know.
Result<> check_rules(const policy::Policy& policy);

Result<std::unique_ptr<Guard>> make_guard(const policy::Policy& policy);

}  // namespace devgate::drivers::nvidia::guard
