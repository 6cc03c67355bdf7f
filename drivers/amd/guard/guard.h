// Limits each process of a sandbox to the granted GPUs, and their total use to the sandbox's share.
#pragma once

#include <memory>

#include "drivers/guard.h"
#include "policy/policy.h"

namespace devgate::amd::guard {

Result<std::unique_ptr<Guard>> make_guard(const Policy& policy);

}  // namespace devgate::amd::guard
