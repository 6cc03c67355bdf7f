#pragma once

#include <memory>

#include "drivers/guard.h"
#include "drivers/tenstorrent/guard/chip.h"
#include "policy/policy.h"

namespace devgate::tenstorrent::guard {

// An offset that the driver does not have. A client maps a window here, rather than at kMmapTlbUc,
// to get a direct mapping.
inline constexpr uint64_t kMmapDirectWindows = 0x90'0000'0000;

// Fails if one of the policy's guard rules is faulty. `policy` outlives the guard.
Result<std::unique_ptr<Guard>> make_guard(const ChipFacts& chip, const Policy& policy);

}  // namespace devgate::tenstorrent::guard
