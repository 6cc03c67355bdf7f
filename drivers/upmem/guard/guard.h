#pragma once

#include <memory>

#include "drivers/api/guard.h"
#include "drivers/upmem/guard/chip.h"
#include "policy/rules/policy.h"

namespace devgate::drivers::upmem::guard {

// `policy` must outlive the guard.
Result<std::unique_ptr<Guard>> make_guard(const ChipSpec& chip, const policy::Policy& policy);

}  // namespace devgate::drivers::upmem::guard
