// Grants a sandbox all the devices that it asks for, or none. Each is exclusive or one seat.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "proxy/broker/lease/inventory.h"
#include "proxy/os/backoff.h"

namespace devgate::lease {

struct Lessee {
  std::string sandbox;
  std::string tenant;
  bool is_pod = false;
};

struct Leases {
  std::vector<drivers::Device> devices;
  std::vector<os::UniqueFd> locks;  // it starts with one lock for each device with a lease name
  std::vector<std::pair<drivers::Device, DeviceRecord>> earlier_records;
  std::string sandbox;

  // Restores the records after a sandbox failed to start, since its tenant left nothing behind.
  void undo(const Ledger& ledger) const;
};

// Waits, within their policies' bounds, for devices that are on their way to being free.
Result<Leases> lease(std::span<const std::string> specs, const Lessee& lessee,
                     const Inventory& inventory, const os::Cancelled& cancelled);

}  // namespace devgate::lease
