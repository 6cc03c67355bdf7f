// Exclusive use of devices. A lease is a locked file, so it needs no daemon and cannot go stale.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "drivers/device.h"
#include "policy/catalog.h"
#include "proxy/os/fd.h"

namespace devgate {

struct Leases {
  std::vector<Device> devices;
  std::vector<UniqueFd> locks;
};

struct Inventory {
  const Catalog& catalog;
  std::span<const std::string> offered;  // if any are listed, no others may be leased
  std::filesystem::path model_locks;
};

// Fails if one of the offered devices does not exist.
Result<> check_inventory(const Inventory& inventory);

// All or none.
Result<Leases> lease(std::span<const std::string> specs, const Inventory& inventory);

}  // namespace devgate
