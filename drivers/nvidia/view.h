// Finds a GPU's nodes, which sysfs does not list, and builds what its sandbox is shown.
#pragma once

#include <span>

#include "drivers/api/device.h"
#include "drivers/api/model_sysfs.h"
#include "drivers/sysfs/sysfs.h"
#include "policy/profile/profile.h"

namespace devgate::drivers::nvidia {

inline constexpr uint32_t kMajor = 195;

// `host` is null for a model.
Result<> probe(const policy::Profile& profile, const Sysfs* host, Device& device);

// Fails if `granted` mixes models and hardware.
Result<> check_one_driver(std::span<Device* const> granted);

ModelSysfs model_sysfs(const std::string& pci_address);

}  // namespace devgate::drivers::nvidia
