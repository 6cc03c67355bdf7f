// Finds a GPU's nodes, which sysfs does not list, and builds what its sandbox is shown.
#pragma once

#include <span>

#include "drivers/device.h"
#include "drivers/model_sysfs.h"
#include "drivers/sysfs.h"
#include "policy/profile.h"

namespace devgate::nvidia {

inline constexpr uint32_t kMajor = 195;

// `host` is null for a model.
Result<> survey(const Profile& profile, const Sysfs* host, Device& device);

// Fails if `granted` mixes models and hardware.
Result<> check_one_driver(std::span<Device* const> granted);

ModelSysfs model_sysfs(const std::string& pci_address);

}  // namespace devgate::nvidia
