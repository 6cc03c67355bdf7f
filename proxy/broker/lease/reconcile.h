// Reconciling: running the hand-overs that bring devices back to "free" between leases.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "proxy/broker/lease/inventory.h"
#include "proxy/os/backoff.h"

namespace devgate::lease {

// Whether the device's hand-over should run although no lease is asking for the device.
bool is_hand_over_due(const drivers::Device& device, const DeviceSnapshot& snapshot);

// Starts each hand-over that is due. One that fails to start holds up no other. Gives whether any
// of the devices is still being released or handed over, so that the caller should call again.
Result<bool> start_due_hand_overs(std::span<const std::string> lease_names,
                                  const Inventory& inventory);

// Runs the hand-overs that are due, and waits. Gives a line for each device that is not ready.
std::vector<std::string> reconcile_devices(std::span<const std::string> lease_names,
                                           const Inventory& inventory,
                                           const os::Cancelled& cancelled);

// Runs the hand-over of each device that `spec` means and that is not leased, whatever its
// condition. Gives their lease names.
Result<std::vector<std::string>> reset(const std::string& spec, bool new_tenant,
                                       const Inventory& inventory, const os::Cancelled& cancelled);

}  // namespace devgate::lease
