#include "drivers/sysfs.h"

#include <fmt/core.h>

#include <algorithm>
#include <fstream>
#include <sstream>

namespace devgate {

namespace fs = std::filesystem;

namespace {

void link(Device& device, const fs::path& path, const fs::path& target) {
  device.sysfs.push_back({SysfsEntry::Type::kLink, path, target});
}

}  // namespace

Sysfs::Sysfs(const fs::path& root) {
  std::error_code error;
  root_ = fs::weakly_canonical(root, error);
}

std::optional<std::string> Sysfs::text(const fs::path& file) const {
  const std::ifstream stream(root_ / file);
  if (!stream) return std::nullopt;
  std::ostringstream content;
  content << stream.rdbuf();
  return content.str();
}

std::optional<std::string> Sysfs::line(const fs::path& file) const {
  const auto content = text(file);
  if (!content) return std::nullopt;
  return content->substr(0, content->find('\n'));
}

std::vector<std::string> Sysfs::list(const fs::path& folder) const {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(root_ / folder, error); entry != fs::directory_iterator();
       entry.increment(error)) {
    names.push_back(entry->path().filename());
  }
  std::ranges::sort(names);
  return names;
}

std::optional<fs::path> Sysfs::resolve(const fs::path& link) const {
  std::error_code error;
  const fs::path target = fs::canonical(root_ / link, error);
  if (error) return std::nullopt;
  return target.lexically_relative(root_);
}

std::optional<ClassDevice> Sysfs::find_node(const std::string& path) const {
  const std::string wanted =
      fmt::format("\nDEVNAME={}\n", fs::path(path).lexically_relative("/dev").native());
  for (const std::string& name : list("class")) {
    const auto folder = resolve(fs::path("class") / name / fs::path(path).filename());
    if (!folder ||
        ("\n" + text(*folder / "uevent").value_or("")).find(wanted) == std::string::npos) {
      continue;
    }
    ClassDevice found{name, *folder, {.path = path, .block = name == "block"}};
    std::istringstream numbers(line(*folder / "dev").value_or(""));
    char colon = 0;
    if (numbers >> found.node.major_number >> colon >> found.node.minor_number) return found;
  }
  return std::nullopt;
}

void show_class_device(const ClassDevice& entry, Device& device) {
  const DeviceNode& node = entry.node;
  const fs::path name = entry.folder.filename();
  const std::string numbers = fmt::format("{}:{}", node.major_number, node.minor_number);
  link(device, fs::path("class") / entry.device_class / name, entry.folder);
  link(device, fs::path("dev") / (node.block ? "block" : "char") / numbers, entry.folder);
  if (node.block) link(device, "block" / name, entry.folder);
  device.sysfs.push_back({SysfsEntry::Type::kFile, entry.folder / "dev", numbers + "\n"});
}

void show_pci_function(const fs::path& folder, Device& device) {
  link(device, "bus/pci/devices" / folder.filename(), folder);
}

void show_iommu_group(const fs::path& folder, const std::string& group, Device& device) {
  const fs::path group_folder = fs::path("kernel/iommu_groups") / group;
  link(device, folder / "iommu_group", group_folder);
  link(device, group_folder / "devices" / folder.filename(), folder);
}

}  // namespace devgate
