// From a device's name to its nodes and sysfs view, driven by the profiles alone.
#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

#include "drivers/device.h"
#include "drivers/families.h"
#include "policy/catalog.h"

namespace devgate {

// A device that is present. Of an unusable one, as much is filled in as could be read.
struct Listing {
  Device device;
  std::string unusable;  // why it cannot be granted
};

// Each PCI device whose ID a profile lists, or whose driver one describes, or that cannot be read;
// and each device of a class in which a profile knows kinds by their attributes.
Result<std::vector<Listing>> list_hardware(const Catalog& catalog,
                                           const std::filesystem::path& sysfs = "/sys");

// The hardware that `spec` could mean: one device for a node, PCI address or UUID, any number for a
// kind.
Result<std::vector<Listing>> look_up(std::string_view spec, const Catalog& catalog,
                                     const std::filesystem::path& sysfs = "/sys");

// Whether it has that profile, or that of one of its driver's branches.
inline bool is_of_kind(const Device& device, const Profile& kind) {
  return device.profile == kind.name ||
         (kind.match.is_base_of_branches() && device.profile.starts_with(kind.name + "-"));
}

// Whether its nodes' numbers may now be another device's.
bool has_gone(const Device& device, const std::filesystem::path& sysfs = "/sys");

// A model, at the first node number that `granted` leaves free. One that has a topology keeps its
// place in it, which is the number that ends its lease name.
Device describe_model(const Model& model, const Profile& profile, std::span<const Device> granted,
                      const std::string& lease_name = "", const ModelFaults& faults = {});

}  // namespace devgate
