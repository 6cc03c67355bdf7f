// Limits each process of a sandbox to the granted GPUs, and their total use to the sandbox's share.
#pragma once

#include <memory>

#include "drivers/api/guard.h"
#include "policy/rules/policy.h"

namespace devgate::drivers::amd::guard {

Result<std::unique_ptr<Guard>> make_guard(const policy::Policy& policy);

}  // namespace devgate::drivers::amd::guard
