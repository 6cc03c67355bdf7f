// Reading sysfs, and choosing the entries that a sandbox is shown.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "drivers/device.h"
#include "policy/profile.h"

namespace devgate {

// A node as the kernel registered it. Folders are relative to the sysfs root.
struct ClassDevice {
  std::string device_class;
  std::filesystem::path folder;
  DeviceNode node;
};

class Sysfs {
 public:
  explicit Sysfs(const std::filesystem::path& root);

  std::optional<std::string> text(const std::filesystem::path& file) const;
  std::optional<std::string> line(const std::filesystem::path& file) const;
  std::vector<std::string> list(const std::filesystem::path& folder) const;  // sorted
  std::optional<std::filesystem::path> resolve(const std::filesystem::path& link) const;
  std::optional<ClassDevice> find_node(const std::string& path) const;

 private:
  std::filesystem::path root_;
};

void show_class_device(const ClassDevice& entry, Device& device);
void show_pci_function(const std::filesystem::path& folder, Device& device);
void show_iommu_group(const std::filesystem::path& folder, const std::string& group,
                      Device& device);

}  // namespace devgate
