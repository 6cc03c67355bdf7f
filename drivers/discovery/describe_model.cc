// The nodes and sysfs entries that a model would have if it were hardware.
#include <fmt/core.h>

#include <algorithm>

#include "drivers/api/node_path.h"
#include "drivers/discovery/discovery.h"
#include "drivers/sysfs/model_pci.h"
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

void show_attributes(const fs::path& dir, const Attributes& attributes, Device& device) {
  for (const auto& [name, text] : attributes) show_file(dir / name, text, device);
}

// As on hardware, the profile may ask for some attributes to be empty.
void show_placeholders(const fs::path& dir, const Attributes& attributes,
                       const policy::Profile& profile, Device& device) {
  for (const std::string& name : profile.sysfs.placeholders) {
    if (attributes.contains(name)) show_file(dir / name, "", device);
  }
}

void show_iommu_group(const fs::path& dir, const std::string& group, const ModelSysfs& sysfs,
                      Device& device) {
  const fs::path group_dir = fs::path("kernel/iommu_groups") / group;
  show_link(dir / "iommu_group", group_dir, device);
  show_link(group_dir / "devices" / dir.filename(), dir, device);
  show_attributes(group_dir, sysfs.iommu_group, device);
}

// An IOMMU group's node is of the class that names its directory in /dev. The other is a misc node.
void show_group_nodes(const Model& model, Device& device) {
  for (const DeviceNode& node : device.nodes) {
    const fs::path path = node.path;
    const std::string device_class =
        node.major_number == model.major_number ? path.parent_path().filename() : "misc";
    show_class_device(
        {device_class, "devices/virtual" / fs::path(device_class) / path.filename(), node}, device);
    if (device_class != "misc")
      show_file("module" / fs::path(device_class) / "initstate", "live\n", device);
  }
}

void add_node(const policy::Node& node, uint32_t number, const Model& model, Device& device) {
  const std::string digits = std::to_string(number);
  const fs::path path = path_of(node, digits, digits);
  device.functions[0].nodes.push_back(path);
  if (is_per_device(node)) {
    device.nodes.push_back({path, node.descriptor, false, model.major_number, number});
  } else {
    constexpr uint32_t kMiscMajor = 10;
    device.nodes.push_back({path, node.descriptor, false, kMiscMajor, model.misc_minor_number});
  }
  if (uses(node, kIommuGroup)) device.iommu_group = digits;
}

// Shows the function or platform device on its bus, bound to its driver.
void show_bound_device(const fs::path& dir, const policy::Profile& profile, const ModelSysfs& sysfs,
                       Device& device) {
  const std::string name = sysfs.driver.substr(0, sysfs.driver.find(' '));
  const std::string bus_name = device.pci_id.empty() ? "platform" : "pci";
  const fs::path bus = "bus" / fs::path(bus_name);
  const fs::path driver = bus / "drivers" / name;
  show_file(dir.parent_path() / "uevent", "", device);
  show_link(dir / "subsystem", bus, device);
  show_link(bus / "devices" / dir.filename(), dir, device);
  show_link(dir / "driver", driver, device);
  show_link(driver / dir.filename(), dir, device);
  const Attributes attributes =
      device.pci_id.empty()
          ? Attributes{{"uevent", fmt::format("DRIVER={0}\nMODALIAS=platform:{0}\n", name)},
                       {"modalias", fmt::format("platform:{}\n", name)}}
          : pci_attributes(device, name, sysfs.function);
  show_attributes(dir, attributes, device);
  show_placeholders(dir, attributes, profile, device);

  std::string module_name = name;
  std::ranges::replace(module_name, '-', '_');
  const fs::path module = "module" / fs::path(module_name);
  show_link(driver / "module", module, device);
  show_link(module / "drivers" / (bus_name + ":" + name), driver, device);
  show_file(module / "initstate", "live\n", device);
  show_attributes(module, sysfs.module, device);
}

void show_class_entry(const fs::path& parent, uint32_t number, const Model& model,
                      const policy::Profile& profile, const ModelSysfs& sysfs, Device& device) {
  const fs::path child = parent / sysfs.device_class / fmt::format("{}{}", sysfs.prefix, number);
  show_child(parent, child, sysfs.device_class, device);
  show_attributes(child, sysfs.node, device);
  show_placeholders(child, sysfs.node, profile, device);
  for (const auto& [name, line] : profile.sysfs.fixed) show_file(child / name, line + "\n", device);
  if (sysfs.device_class == profile.match.device_class) {
    const auto own = std::ranges::find_if(profile.nodes, is_per_device);
    const auto index = own == profile.nodes.end() ? 0 : own - profile.nodes.begin();
    show_class_device({sysfs.device_class, child, device.nodes[static_cast<size_t>(index)]},
                      device);
    if (!device.pci_id.empty()) show_link(child / device.pci_address, parent, device);
  } else {
    // The class device has a node of its own, which the sandbox is not given.
    show_file(child / "dev", fmt::format("{}:{}\n", model.major_number + 1, number), device);
    show_file(child / "uevent", "", device);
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

  const ModelSysfs sysfs = model.sysfs(device.pci_address);
  device.driver = sysfs.driver;
  device.driver_version = sysfs.driver_version;
  const fs::path parent = device.pci_id.empty()
                              ? fmt::format("devices/platform/model.{}", granted.size())
                              : "devices/pciffff:00/" + device.pci_address;
  show_bound_device(parent, profile, sysfs, device);

  const uint32_t place = model.topology == nullptr ? 0 : place_in(lease_name);
  const uint32_t number = first_free_number(model.first_number + place, profile, granted);
  for (const policy::Node& node : profile.nodes) add_node(node, number, model, device);
  if (!device.iommu_group.empty()) {
    show_iommu_group(parent, device.iommu_group, sysfs, device);
    show_group_nodes(model, device);
  } else if (!sysfs.iommu_group.empty()) {
    // The group's number is above those that VFIO's models use.
    show_iommu_group(parent, std::to_string(policy::kMaxDevices + granted.size()), sysfs, device);
  }

  if (!sysfs.device_class.empty()) show_class_entry(parent, number, model, profile, sysfs, device);
  std::ignore = probe(profile, nullptr, device);  // `check_fit` refuses it if this fails
  return device;
}

}  // namespace devgate::drivers
