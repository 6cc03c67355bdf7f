// Holds each process of a sandbox to the granted GPUs, and all of them together to its share.
#pragma once

#include <memory>

#include "drivers/guard.h"
#include "policy/policy.h"

namespace devgate::amd::guard {

Result<std::unique_ptr<Guard>> make_guard(const Policy& policy);

}  // namespace devgate::amd::guard
