#include "drivers/discovery.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <sstream>

#include "drivers/sysfs.h"

namespace devgate {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kNumber = "{n}";

std::string fill(std::string pattern, std::string_view key, std::string_view value) {
  const size_t at = pattern.find(key);
  return at == std::string::npos ? pattern : pattern.replace(at, key.size(), value);
}

// The {n} with which one of the profile's nodes is `path`.
std::optional<std::string> number_in(const Profile& profile, const std::string& path) {
  for (const Node& node : profile.nodes) {
    const size_t at = std::min(node.path.find(kNumber), path.size());
    std::string digits = path.substr(at, path.find_first_not_of("0123456789", at) - at);
    if (fill(node.path, kNumber, digits) == path) return digits;
  }
  return std::nullopt;
}

std::optional<std::string> parse_pci_address(std::string_view spec) {
  constexpr std::string_view kShape = "0000:00:00.0";
  std::string address(spec.size() == kShape.size() - 5 ? "0000:" : "");
  for (const unsigned char letter : spec) address += static_cast<char>(std::tolower(letter));
  const auto fits = [](char shape, unsigned char given) {
    return shape == '0' ? std::isxdigit(given) != 0 : shape == static_cast<char>(given);
  };
  if (!std::ranges::equal(kShape, address, fits)) return std::nullopt;
  return address;
}

bool lists(const Match& match, const std::string& pci_id) {
  return std::ranges::find(match.pci_ids, pci_id) != match.pci_ids.end();
}

struct PciFunction {
  fs::path folder;
  std::string id;
  std::string driver;
  std::string iommu_group;
};

class Finder {
 public:
  Finder(const Catalog& catalog, const fs::path& root) : catalog_(catalog), sysfs_(root) {}

  Result<Device> by_node(const std::string& path) const {
    const auto entry = sysfs_.find_node(path);
    if (!entry) return fail(fmt::format("{}: the kernel has no such device", path));
    for (const Policy& policy : catalog_.policies()) {
      const Profile& profile = policy.profile;
      const auto number = number_in(profile, path);
      if (profile.match.device_class != entry->device_class || !number) continue;
      if (profile.match.pci_ids.empty()) return describe(profile, *number, nullptr, path);
      const auto function = read_function(entry->folder / "device");
      if (function && lists(profile.match, function->id)) {
        return describe(profile, *number, &*function, function->folder.filename());
      }
    }
    return fail(
        fmt::format("{}: no profile describes this device (name a PCI device by address)", path));
  }

  Result<Device> by_address(const std::string& address) const {
    const auto function = read_function(fs::path("bus/pci/devices") / address);
    if (!function) return fail(fmt::format("{}: there is no such PCI device", address));
    // A profile that lists the device's ID comes before a generic one.
    for (const bool generic : {false, true}) {
      for (const Policy& policy : catalog_.policies()) {
        const Match& match = policy.profile.match;
        if (generic ? !match.pci_ids.empty() : !lists(match, function->id)) continue;
        if (const auto number = claims(policy.profile, *function)) {
          return describe(policy.profile, *number, &*function, address);
        }
      }
    }
    return fail(fmt::format("{}: no profile describes {} with driver '{}'", address, function->id,
                            function->driver.empty() ? "none" : function->driver));
  }

  Result<std::vector<Device>> by_kind(const Profile& profile) const {
    if (profile.match.pci_ids.empty()) {
      return fail(fmt::format("{}: name the device itself, by node or PCI address", profile.name));
    }
    std::vector<Device> devices;
    std::string unusable;
    for (const std::string& address : sysfs_.list("bus/pci/devices")) {
      const auto function = read_function(fs::path("bus/pci/devices") / address);
      if (!function || !lists(profile.match, function->id)) continue;
      if (auto device = by_address(address); !device) {
        unusable += "; " + device.error().message;
      } else if (device->profile != profile.name) {
        unusable += fmt::format("; {} is bound to {}", address, function->driver);
      } else {
        devices.push_back(std::move(*device));
      }
    }
    if (devices.empty())
      return fail(fmt::format("{}: none on this host{}", profile.name, unusable));
    return devices;
  }

 private:
  std::optional<PciFunction> read_function(const fs::path& link) const {
    const auto folder = sysfs_.resolve(link);
    if (!folder) return std::nullopt;
    const auto hex = [&](const char* file) {
      return fill(sysfs_.line(*folder / file).value_or(""), "0x", "");
    };
    const auto target = [&](const char* name) {
      return sysfs_.resolve(*folder / name).value_or("").filename().native();
    };
    return PciFunction{*folder, hex("vendor") + ":" + hex("device"), target("driver"),
                       target("iommu_group")};
  }

  // The node number, if the function is driven the way that the profile describes.
  std::optional<std::string> claims(const Profile& profile, const PciFunction& function) const {
    if (!profile.match.driver.empty()) {
      return profile.match.driver == function.driver ? std::optional("") : std::nullopt;
    }
    if (profile.match.pci_ids.empty()) return std::nullopt;
    const fs::path members = fs::path("class") / profile.match.device_class;
    for (const std::string& name : sysfs_.list(members)) {
      if (sysfs_.resolve(members / name / "device") == function.folder) {
        return number_in(profile, "/dev/" + name);
      }
    }
    return std::nullopt;
  }

  // An IOMMU cannot tell the members of a group apart, so the group must be the device alone.
  Result<> check_isolation(const PciFunction& function, const std::string& name) const {
    const fs::path group = fs::path("kernel/iommu_groups") / function.iommu_group;
    if (function.iommu_group.empty() || sysfs_.line(group / "name") == "vfio-noiommu") {
      return fail(fmt::format("{}: no IOMMU confines its DMA", name));
    }
    for (const std::string& member : sysfs_.list(group / "devices")) {
      const bool bridge =
          sysfs_.line(group / "devices" / member / "class").value_or("").starts_with("0x0604");
      if (member != name && !bridge) {
        return fail(
            fmt::format("{}: IOMMU group {} also holds {}", name, function.iommu_group, member));
      }
    }
    return {};
  }

  void show_files(const Profile& profile, const fs::path& folder, Device& device) const {
    if (profile.sysfs.live) device.sysfs.push_back({SysfsEntry::Type::kLiveFolder, folder, ""});
    for (const std::string& file : profile.sysfs.files) {
      if (const auto text = sysfs_.text(folder / file)) {
        device.sysfs.push_back({SysfsEntry::Type::kFile, folder / file, *text});
      }
    }
  }

  Result<Device> describe(const Profile& profile, const std::string& number,
                          const PciFunction* function, const std::string& name) const {
    Device device;
    device.name = name;
    device.profile = profile.name;
    if (function != nullptr) {
      device.pci_address = name;
      device.pci_id = function->id;
      std::istringstream(sysfs_.line(function->folder / "numa_node").value_or("-1")) >>
          device.numa_node;
      show_pci_function(function->folder, device);
      show_files(profile, function->folder, device);
    }
    for (const Node& node : profile.nodes) {
      std::string path = fill(node.path, kNumber, number);
      if (function != nullptr && path.find("{iommu_group}") != std::string::npos) {
        TRY(check_isolation(*function, name));
        path = fill(path, "{iommu_group}", function->iommu_group);
        show_iommu_group(function->folder, function->iommu_group, device);
      }
      auto entry = sysfs_.find_node(path);
      if (!entry) return fail(fmt::format("{}: the kernel has no node {}", name, path));
      entry->node.descriptor = node.descriptor;
      device.nodes.push_back(entry->node);
      show_class_device(*entry, device);
      if (function == nullptr) {
        show_files(profile, entry->folder, device);
      } else if (entry->device_class == profile.match.device_class) {
        device.sysfs.push_back(
            {SysfsEntry::Type::kLink, entry->folder / "device", function->folder});
      }
    }
    return device;
  }

  const Catalog& catalog_;
  Sysfs sysfs_;
};

}  // namespace

Result<std::vector<Device>> find_devices(std::string_view spec, const Catalog& catalog,
                                         const fs::path& sysfs) {
  const Finder finder(catalog, sysfs);
  if (spec.starts_with('/')) return std::vector{TRY(finder.by_node(std::string(spec)))};
  if (const auto address = parse_pci_address(spec)) {
    return std::vector{TRY(finder.by_address(*address))};
  }
  if (const Policy* policy = catalog.find(spec)) return finder.by_kind(policy->profile);
  std::string names;
  for (const Policy& policy : catalog.policies()) {
    if (!policy.profile.match.pci_ids.empty()) names += ", " + policy.profile.name;
  }
  for (const Model& model : built_in_models()) names += fmt::format(", {}", model.name);
  return fail(fmt::format("unknown device '{}' (known: a node, a PCI address{})", spec, names));
}

Device describe_model(const Model& model, const Profile& profile, std::span<const Device> granted) {
  const auto taken = [&](uint32_t number) {
    const std::string path = fill(profile.nodes[0].path, kNumber, std::to_string(number));
    return std::ranges::any_of(granted, [&](const Device& other) {
      return std::ranges::find(other.nodes, path, &DeviceNode::path) != other.nodes.end();
    });
  };
  uint32_t number = 0;
  while (number < granted.size() && taken(number)) ++number;

  Device device;
  device.model = model.name;
  const auto twins = std::ranges::count(granted, device.model, &Device::model);
  device.name = twins == 0 ? device.model : fmt::format("{}#{}", model.name, twins);
  device.profile = profile.name;
  // A PCI domain of its own keeps a model's address apart from any hardware's.
  device.pci_address = fmt::format("ffff:{:02x}:00.0", granted.size());
  device.pci_id = profile.match.pci_ids.at(0);

  const fs::path folder = fs::path("devices/pciffff:00") / device.pci_address;
  show_pci_function(folder, device);
  const auto show_id = [&](const char* file, size_t at) {
    device.sysfs.push_back(
        {SysfsEntry::Type::kFile, folder / file, "0x" + device.pci_id.substr(at, 4) + "\n"});
  };
  show_id("vendor", 0);
  show_id("device", 5);
  for (const Node& node : profile.nodes) {
    const fs::path path = fill(node.path, kNumber, std::to_string(number));
    const ClassDevice entry{profile.match.device_class,
                            folder / profile.match.device_class / path.filename(),
                            {path, node.descriptor, false, model.major_number, number}};
    device.nodes.push_back(entry.node);
    show_class_device(entry, device);
    device.sysfs.push_back({SysfsEntry::Type::kLink, entry.folder / "device", folder});
  }
  return device;
}

}  // namespace devgate
