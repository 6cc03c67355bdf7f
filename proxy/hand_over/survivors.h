#pragma once

#include "drivers/api/device.h"
#include "policy/profile/profile.h"

namespace devgate::hand_over {

// Fails, naming the process, if any process still maps one of the device's own nodes, or a worker
// or an executor still has one open. Many drivers would let the next tenant in regardless. The
// search needs root and /proc.
Result<> check_no_survivors(const drivers::Device& device, const policy::Profile& profile);

}  // namespace devgate::hand_over
