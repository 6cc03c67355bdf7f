#pragma once

#include "proxy/broker/lease/inventory.h"

namespace devgate::lease {

// Passes the lock in `snapshot` to a process that hands the device over and records the outcome.
// That process outlives its starter, and a slow one holds up nothing else.
Result<> start_hand_over(const drivers::Device& device, DeviceSnapshot& snapshot,
                         const Inventory& inventory, bool new_tenant = false);

}  // namespace devgate::lease
