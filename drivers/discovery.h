// From a device's name to its nodes and sysfs view, driven by the profiles alone.
#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

#include "drivers/device.h"
#include "drivers/families.h"
#include "policy/catalog.h"

namespace devgate {

// The hardware that `spec` could mean: one device for a node or PCI address, several for a kind.
Result<std::vector<Device>> find_devices(std::string_view spec, const Catalog& catalog,
                                         const std::filesystem::path& sysfs = "/sys");

// A model, at the first node number that `granted` leaves free.
Device describe_model(const Model& model, const Profile& profile, std::span<const Device> granted);

}  // namespace devgate
