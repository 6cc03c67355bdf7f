// Finds a device's nodes from its name, using only the profiles.
#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

#include "drivers/api/device.h"
#include "drivers/families.h"
#include "policy/rules/catalog.h"

namespace devgate::drivers {

// A device that is present. For an unusable one, `device` holds as much as could be read.
struct Listing {
  Device device;
  std::string unusable;  // why it cannot be granted
};

// Lists each PCI device whose ID or driver a profile names, or that cannot be read. It also lists
// each device of a class in which a profile recognises kinds by their attributes.
Result<std::vector<Listing>> list_hardware(const policy::Catalog& catalog,
                                           const std::filesystem::path& sysfs = "/sys");

// Returns the hardware that `spec` could mean: one device for a node, PCI address or UUID, and any
// number for a kind.
Result<std::vector<Listing>> look_up(std::string_view spec, const policy::Catalog& catalog,
                                     const std::filesystem::path& sysfs = "/sys");

// Whether it has that profile, or that of one of its driver's branches.
inline bool is_of_kind(const Device& device, const policy::Profile& kind) {
  return device.profile == kind.name ||
         (kind.match.is_base_of_branches() && device.profile.starts_with(kind.name + "-"));
}

// Whether the device was removed or rebound, so that its node numbers may now be another device's.
bool has_gone(const Device& device, const std::filesystem::path& sysfs = "/sys");

// Describes a model at the first node number that `granted` leaves free. A model that has a
// topology keeps its position in it, which is the number at the end of its lease name.
Device describe_model(const Model& model, const policy::Profile& profile,
                      std::span<const Device> granted, const std::string& lease_name = "",
                      const ModelFaults& faults = {});

}  // namespace devgate::drivers
