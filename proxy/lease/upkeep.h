// Getting devices back to "free" outside a lease.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "proxy/lease/inventory.h"
#include "proxy/lease/patience.h"

namespace devgate {

// Whether its hand-over is to run with no lease asking for it.
bool is_hand_over_due(const Device& device, const Standing& standing);

// Starts the hand-over of each of these that its last sandbox has left. Gives whether any is
// still being let go or handed over, and so needs another look. One that fails to start
// holds up no other.
Result<bool> start_due_hand_overs(std::span<const std::string> lease_names,
                                  const Inventory& inventory);

// Runs the hand-overs that are due, and waits. Gives a line for each device that is not ready.
std::vector<std::string> settle(std::span<const std::string> lease_names,
                                const Inventory& inventory, const Cancelled& cancelled);

// Runs the hand-over of each device that `spec` means and that is not leased, whatever its
// condition. Gives their lease names.
Result<std::vector<std::string>> reset(const std::string& spec, bool new_tenant,
                                       const Inventory& inventory, const Cancelled& cancelled);

}  // namespace devgate
