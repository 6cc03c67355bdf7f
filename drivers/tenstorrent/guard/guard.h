#pragma once

#include <memory>

#include "drivers/api/guard.h"
#include "drivers/tenstorrent/guard/chip.h"
#include "policy/rules/policy.h"

namespace devgate::drivers::tenstorrent::guard {

// An offset that the driver does not have. A client maps a window here, rather than at kMmapTlbUc,
// to get a direct mapping.
inline constexpr uint64_t kMmapDirectWindows = 0x90'0000'0000;

// Fails if one of the policy's guard rules is faulty. `policy` outlives the guard.
Result<std::unique_ptr<Guard>> make_guard(const ChipSpec& chip, const policy::Policy& policy);

}  // namespace devgate::drivers::tenstorrent::guard
