// The use of devices, alone or in one of their seats, granted all or none.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "proxy/lease/inventory.h"
#include "proxy/lease/patience.h"

namespace devgate {

struct Lessee {
  std::string sandbox;
  std::string tenant;
  bool is_pod = false;
};

struct Leases {
  std::vector<Device> devices;
  std::vector<UniqueFd> locks;  // first one for each device that has a lease name, in order
  std::vector<std::pair<Device, DeviceRecord>> earlier_records;
  std::string sandbox;

  // For a sandbox that never started: its tenant has left nothing behind.
  void undo(const Ledger& ledger) const;
};

// Waits, within their policies' bounds, for devices that are on their way to being free.
Result<Leases> lease(std::span<const std::string> specs, const Lessee& lessee,
                     const Inventory& inventory, const Cancelled& cancelled);

}  // namespace devgate
