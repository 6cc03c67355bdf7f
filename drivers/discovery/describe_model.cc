// The nodes and sysfs entries that a model would have if it were hardware.
#include <fmt/core.h>

#include <algorithm>

#include "drivers/api/node_path.h"
#include "drivers/discovery/discovery.h"
#include "drivers/sysfs/sysfs_view.h"
#include "policy/base/number.h"

namespace devgate::drivers {
namespace {

namespace fs = std::filesystem;

uint32_t first_free_number(uint32_t least, const policy::Profile& profile,
                           std::span<const Device> granted) {
  const auto taken = [&](const std::string& number) {
    return std::ranges::any_of(profile.nodes, [&](const policy::Node& node) {
      const std::string path = path_of(node, number, number);
      return is_per_device(node) && std::ranges::any_of(granted, [&](const Device& other) {
               return std::ranges::count(other.nodes, path, &DeviceNode::path) > 0;
             });
    });
  };
  uint32_t number = least;
  while (taken(std::to_string(number))) ++number;
  return number;
}

// Returns 1 for "sim:mi210#1", and 0 for a name with no such suffix.
uint32_t place_in(std::string_view lease_name) {
  return whole_number<uint32_t>(lease_name.substr(lease_name.find('#') + 1)).value_or(0);
}

// As on hardware, the profile chooses which of the attributes are shown.
void show_attributes(const fs::path& dir, std::span<const std::string> names,
                     const Attributes& attributes, Device& device) {
  for (const std::string& name : names) {
    const auto found = attributes.find(name);
    if (found != attributes.end()) show_file(dir / name, found->second, device);
  }
}

void add_node(const policy::Node& node, uint32_t number, const Model& model,
              const fs::path& function, Device& device) {
  const std::string digits = std::to_string(number);
  const fs::path path = path_of(node, digits, digits);
  device.functions[0].nodes.push_back(path);
  if (is_per_device(node)) {
    device.nodes.push_back({path, node.descriptor, false, model.major_number, number});
  } else {
    constexpr uint32_t kMiscMajor = 10;
    device.nodes.push_back({path, node.descriptor, false, kMiscMajor, model.misc_minor_number});
  }
  if (uses(node, kIommuGroup)) {
    device.iommu_group = digits;
    show_iommu_group(function, digits, device);
  }
}

void show_function(const fs::path& dir, const policy::Profile& profile, ModelSysfs& sysfs,
                   size_t index, Device& device) {
  sysfs.function["vendor"] = "0x" + device.pci_id.substr(0, 4) + "\n";
  sysfs.function["device"] = "0x" + device.pci_id.substr(5) + "\n";
  sysfs.function["numa_node"] = "-1\n";
  show_pci_function(dir, device);
  show_attributes(dir, profile.sysfs.files, sysfs.function, device);
  show_attributes(dir, profile.sysfs.placeholders, sysfs.function, device);
  if (profile.sysfs.group_files.empty()) return;
  // The group's number is above those that VFIO's models use.
  const std::string group = std::to_string(policy::kMaxDevices + index);
  show_iommu_group(dir, group, device);
  show_attributes(fs::path("kernel/iommu_groups") / group, profile.sysfs.group_files,
                  sysfs.iommu_group, device);
}

void show_class_entry(const fs::path& parent, uint32_t number, const Model& model,
                      const policy::Profile& profile, const ModelSysfs& sysfs, Device& device) {
  const fs::path child = parent / sysfs.device_class / fmt::format("{}{}", sysfs.prefix, number);
  show_child(parent, child, sysfs.device_class, device);
  show_attributes(child, profile.sysfs.node_files, sysfs.node, device);
  if (device.pci_id.empty()) show_attributes(child, profile.sysfs.files, sysfs.node, device);
  show_fixed(child, profile.sysfs, device);
  if (sysfs.device_class == profile.match.device_class) {
    const auto own = std::ranges::find_if(profile.nodes, is_per_device);
    const auto index = own == profile.nodes.end() ? 0 : own - profile.nodes.begin();
    show_class_device({sysfs.device_class, child, device.nodes[static_cast<size_t>(index)]},
                      device);
    if (!device.pci_id.empty()) show_link(child / device.pci_address, parent, device);
  } else {
    // The class device has a node of its own, which the sandbox is not given.
    show_file(child / "dev", fmt::format("{}:{}\n", model.major_number + 1, number), device);
  }
}

}  // namespace

Device describe_model(const Model& model, const policy::Profile& profile,
                      std::span<const Device> granted, const std::string& lease_name,
                      const ModelFaults& faults) {
  Device device{.lease_name = lease_name, .faults = faults};
  device.model = model.name;
  const auto twins = std::ranges::count(granted, device.model, &Device::model);
  device.name = twins == 0 ? device.model : fmt::format("{}#{}", model.name, twins);
  device.profile = profile.name;
  device.pci_id = model.pci_id;
  // A PCI domain of its own keeps a model's address apart from any hardware's.
  if (!device.pci_id.empty()) device.pci_address = fmt::format("ffff:{:02x}:00.0", granted.size());
  device.functions.push_back({device.pci_address, {}});

  ModelSysfs sysfs = model.sysfs(device.pci_address);
  device.driver = sysfs.driver;
  device.driver_version = sysfs.driver_version;
  const fs::path parent = device.pci_id.empty()
                              ? fmt::format("devices/platform/model.{}", granted.size())
                              : "devices/pciffff:00/" + device.pci_address;
  if (!device.pci_id.empty()) show_function(parent, profile, sysfs, granted.size(), device);
  show_attributes(fs::path("module") / profile.match.module, profile.sysfs.module_files,
                  sysfs.module, device);

  const uint32_t place = model.topology == nullptr ? 0 : place_in(lease_name);
  const uint32_t number = first_free_number(model.first_number + place, profile, granted);
  for (const policy::Node& node : profile.nodes) add_node(node, number, model, parent, device);

  if (!sysfs.device_class.empty()) show_class_entry(parent, number, model, profile, sysfs, device);
  std::ignore = probe(profile, nullptr, device);  // `check_fit` refuses it if this fails
  return device;
}

}  // namespace devgate::drivers
