#include "drivers/sysfs_view.h"

#include <fmt/core.h>

#include <array>

namespace devgate {

namespace fs = std::filesystem;

namespace {

// The physical function is not granted to the sandbox. So the view has only its IDs and its link to
// this virtual function, and omits it from the bus's list, where runtimes count chips.
void copy_physical_function(const Sysfs& host, const fs::path& folder, Device& device) {
  const auto parent = host.resolve(folder / "physfn");
  if (!parent) return;
  show_link(folder / "physfn", *parent, device);
  copy_files(host, *parent, std::array<std::string, 2>{"vendor", "device"}, device);
  for (const std::string& name : host.list(*parent)) {
    if (name.starts_with("virtfn") && host.resolve(*parent / name) == folder) {
      show_link(*parent / name, folder, device);
    }
  }
}

}  // namespace

void show_file(const fs::path& path, const std::string& text, Device& device) {
  device.sysfs.push_back({SysfsEntry::Type::kFile, path, text});
}

void show_link(const fs::path& path, const fs::path& target, Device& device) {
  device.sysfs.push_back({SysfsEntry::Type::kLink, path, target});
}

void show_class_device(const ClassDevice& entry, Device& device) {
  const DeviceNode& node = entry.node;
  const fs::path name = entry.folder.filename();
  const std::string numbers = fmt::format("{}:{}", node.major_number, node.minor_number);
  show_link(fs::path("class") / entry.device_class / name, entry.folder, device);
  show_link(fs::path("dev") / (node.block ? "block" : "char") / numbers, entry.folder, device);
  if (node.block) show_link("block" / name, entry.folder, device);
  show_file(entry.folder / "dev", numbers + "\n", device);
  // libudev treats a directory as a device only if it has `subsystem` and `uevent`.
  show_link(entry.folder / "subsystem", fs::path("class") / entry.device_class, device);
  show_file(entry.folder / "uevent",
            fmt::format("MAJOR={}\nMINOR={}\nDEVNAME={}\n", node.major_number, node.minor_number,
                        fs::path(node.path).lexically_relative("/dev").native()),
            device);
}

void show_pci_function(const fs::path& folder, Device& device) {
  show_link("bus/pci/devices" / folder.filename(), folder, device);
}

void show_iommu_group(const fs::path& folder, const std::string& group, Device& device) {
  const fs::path group_folder = fs::path("kernel/iommu_groups") / group;
  show_link(folder / "iommu_group", group_folder, device);
  show_link(group_folder / "devices" / folder.filename(), folder, device);
}

void show_child(const fs::path& parent, const fs::path& folder, const std::string& device_class,
                Device& device) {
  show_link(fs::path("class") / device_class / folder.filename(), folder, device);
  show_link(folder / "device", parent, device);
}

void show_fixed(const fs::path& folder, const SysfsView& view, Device& device) {
  for (const auto& [name, line] : view.fixed) show_file(folder / name, line + "\n", device);
}

void copy_files(const Sysfs& host, const fs::path& folder, std::span<const std::string> names,
                Device& device) {
  for (const std::string& name : names) {
    if (const auto text = host.text(folder / name)) show_file(folder / name, *text, device);
  }
}

void copy_leased_files(const Sysfs& host, const SysfsView& view, Device& device) {
  if (!device.model.empty() || !device.pci_address.empty() || view.node_files.empty()) return;
  for (const DeviceNode& node : device.nodes) {
    if (const auto entry = host.find_node(node.path).value_or(std::nullopt))
      copy_files(host, entry->folder, view.node_files, device);
  }
}

void copy_folder(const Sysfs& host, const fs::path& folder, const SysfsView& view, Device& device) {
  if (view.live) device.sysfs.push_back({SysfsEntry::Type::kLiveFolder, folder, ""});
  copy_files(host, folder, view.files, device);
  for (const std::string& name : view.placeholders) {
    if (host.has(folder / name)) show_file(folder / name, "", device);
  }
}

void copy_pci_function(const Sysfs& host, const fs::path& folder, const SysfsView& view,
                       Device& device) {
  show_pci_function(folder, device);
  copy_folder(host, folder, view, device);
  copy_physical_function(host, folder, device);
  for (const std::string& device_class : view.classes) {
    for (const std::string& name : host.list(folder / device_class)) {
      show_child(folder, folder / device_class / name, device_class, device);
      copy_files(host, folder / device_class / name, view.node_files, device);
    }
  }
}

void copy_surroundings(const Sysfs& host, const PciFunction& function, const Profile& profile,
                       Device& device) {
  const SysfsView& view = profile.sysfs;
  copy_files(host, fs::path("module") / profile.match.module, view.module_files, device);
  if (view.group_files.empty() || function.iommu_group.empty()) return;
  show_iommu_group(function.folder, function.iommu_group, device);
  copy_files(host, fs::path("kernel/iommu_groups") / function.iommu_group, view.group_files,
             device);
}

}  // namespace devgate
