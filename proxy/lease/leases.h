// Grants a sandbox all the devices that it asks for, or none. Each is exclusive or one seat.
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
  std::vector<UniqueFd> locks;  // it starts with one lock for each device with a lease name
  std::vector<std::pair<Device, DeviceRecord>> earlier_records;
  std::string sandbox;

  // Restores the records after a sandbox failed to start, since its tenant left nothing behind.
  void undo(const Ledger& ledger) const;
};

// Waits, within their policies' bounds, for devices that are on their way to being free.
Result<Leases> lease(std::span<const std::string> specs, const Lessee& lessee,
                     const Inventory& inventory, const Cancelled& cancelled);

}  // namespace devgate
