// The driver's per-chip lists. Only the model uses them, so that it cannot share a mistake with the
// policy.
#pragma once

#include <cstdint>
#include <vector>

#include "drivers/tpu/model/model.h"
#include "policy/base/extent.h"

namespace devgate::drivers::tpu {

// What a caller without CAP_SYS_ADMIN may map, as ascending offsets within the BAR.
std::vector<Extent> bar0_windows();
std::vector<Extent> bar2_windows(Chip chip);

// The BAR2 offsets of the interrupt source registers. The first is the driver's first.
std::vector<uint64_t> interrupt_sources(Chip chip);

}  // namespace devgate::drivers::tpu
