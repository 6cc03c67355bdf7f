#pragma once

#include "drivers/device.h"
#include "policy/profile.h"

namespace devgate {

// Fails, naming the process, if any process still maps one of the device's own nodes, or a worker
// or an executor still has one open. Many drivers would let the next tenant in regardless. The
// search needs root and /proc.
Result<> check_no_survivors(const Device& device, const Profile& profile);

}  // namespace devgate
