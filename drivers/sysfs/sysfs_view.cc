#include "drivers/sysfs/sysfs_view.h"

#include <fmt/core.h>

#include <array>

namespace devgate::drivers {

namespace fs = std::filesystem;

namespace {

// The physical function is not granted to the sandbox. So the view has only its IDs and its link to
// this virtual function, and omits it from the bus's list, where runtimes count chips.
void copy_physical_function(const Sysfs& host, const fs::path& dir, Device& device) {
  const auto parent = host.resolve(dir / "physfn");
  if (!parent) return;
  show_link(dir / "physfn", *parent, device);
  copy_files(host, *parent, std::array<std::string, 2>{"vendor", "device"}, device);
  for (const std::string& name : host.list(*parent)) {
    if (name.starts_with("virtfn") && host.resolve(*parent / name) == dir) {
      show_link(*parent / name, dir, device);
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
  const fs::path name = entry.dir.filename();
  const std::string numbers = fmt::format("{}:{}", node.major_number, node.minor_number);
  show_link(fs::path("class") / entry.device_class / name, entry.dir, device);
  show_link(fs::path("dev") / (node.block ? "block" : "char") / numbers, entry.dir, device);
  if (node.block) show_link("block" / name, entry.dir, device);
  show_file(entry.dir / "dev", numbers + "\n", device);
  // libudev treats a directory as a device only if it has `subsystem` and `uevent`.
  show_link(entry.dir / "subsystem", fs::path("class") / entry.device_class, device);
  show_file(entry.dir / "uevent",
            fmt::format("MAJOR={}\nMINOR={}\nDEVNAME={}\n", node.major_number, node.minor_number,
                        fs::path(node.path).lexically_relative("/dev").native()),
            device);
}

void show_pci_function(const fs::path& dir, Device& device) {
  show_link("bus/pci/devices" / dir.filename(), dir, device);
}

void show_iommu_group(const fs::path& dir, const std::string& group, Device& device) {
  const fs::path group_dir = fs::path("kernel/iommu_groups") / group;
  show_link(dir / "iommu_group", group_dir, device);
  show_link(group_dir / "devices" / dir.filename(), dir, device);
}

void show_child(const fs::path& parent, const fs::path& dir, const std::string& device_class,
                Device& device) {
  show_link(fs::path("class") / device_class / dir.filename(), dir, device);
  show_link(dir / "device", parent, device);
}

void show_fixed(const fs::path& dir, const policy::SysfsView& view, Device& device) {
  for (const auto& [name, line] : view.fixed) show_file(dir / name, line + "\n", device);
}

void copy_files(const Sysfs& host, const fs::path& dir, std::span<const std::string> names,
                Device& device) {
  for (const std::string& name : names) {
    if (const auto text = host.text(dir / name)) show_file(dir / name, *text, device);
  }
}

void copy_leased_files(const Sysfs& host, const policy::SysfsView& view, Device& device) {
  if (!device.model.empty() || !device.pci_address.empty() || view.node_files.empty()) return;
  for (const DeviceNode& node : device.nodes) {
    if (const auto entry = host.find_node(node.path).value_or(std::nullopt))
      copy_files(host, entry->dir, view.node_files, device);
  }
}

void copy_dir(const Sysfs& host, const fs::path& dir, const policy::SysfsView& view,
              Device& device) {
  if (view.live) device.sysfs.push_back({SysfsEntry::Type::kLiveDir, dir, ""});
  copy_files(host, dir, view.files, device);
  for (const std::string& name : view.placeholders) {
    if (host.has(dir / name)) show_file(dir / name, "", device);
  }
}

void copy_pci_function(const Sysfs& host, const fs::path& dir, const policy::SysfsView& view,
                       Device& device) {
  show_pci_function(dir, device);
  copy_dir(host, dir, view, device);
  copy_physical_function(host, dir, device);
  for (const std::string& device_class : view.classes) {
    for (const std::string& name : host.list(dir / device_class)) {
      show_child(dir, dir / device_class / name, device_class, device);
      copy_files(host, dir / device_class / name, view.node_files, device);
    }
  }
}

void copy_group_and_module_files(const Sysfs& host, const PciFunction& function,
                                 const policy::Profile& profile, Device& device) {
  const policy::SysfsView& view = profile.sysfs;
  copy_files(host, fs::path("module") / profile.match.module, view.module_files, device);
  if (view.group_files.empty() || function.iommu_group.empty()) return;
  show_iommu_group(function.dir, function.iommu_group, device);
  copy_files(host, fs::path("kernel/iommu_groups") / function.iommu_group, view.group_files,
             device);
}

}  // namespace devgate::drivers
