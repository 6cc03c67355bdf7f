// Reading sysfs. Paths are relative to its root.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "drivers/api/device.h"
#include "policy/base/result.h"

namespace devgate::drivers {

// A node as the kernel registered it.
struct ClassDevice {
  std::string device_class;
  std::filesystem::path dir;
  DeviceNode node;
};

struct PciFunction {
  std::string address;
  std::filesystem::path dir;
  std::string id;
  std::string driver;
  std::string iommu_group;
  int numa_node = -1;
};

class Sysfs {
 public:
  explicit Sysfs(const std::filesystem::path& root);

  std::optional<std::string> text(const std::filesystem::path& file) const;
  // Reads only `count` bytes, which matters where a read reaches the device.
  std::string first_bytes(const std::filesystem::path& file, size_t count) const;
  std::optional<std::string> line(const std::filesystem::path& file) const;
  std::vector<std::string> list(const std::filesystem::path& dir) const;  // sorted
  std::optional<std::filesystem::path> resolve(const std::filesystem::path& link) const;
  bool has(const std::filesystem::path& entry) const;  // a broken link counts

  // Returns a text that changes when any of the entries is removed or recreated, even by a reboot.
  std::string identity(const std::vector<std::string>& entries) const;

  // Where in /dev a class device's node would be.
  std::string node_path(const std::filesystem::path& dir) const;

  // A malformed entry gives an error that names its path.
  Result<std::optional<ClassDevice>> find_node(const std::string& path) const;
  Result<PciFunction> read_function(const std::filesystem::path& link) const;

  Result<std::vector<std::string>> pci_addresses() const;  // sorted

 private:
  tl::unexpected<Error> malformed(const std::filesystem::path& entry, std::string_view how) const;
  Result<std::string> read_id(const std::filesystem::path& file) const;
  Result<std::string> read_link_name(const std::filesystem::path& link) const;

  std::filesystem::path root_;
};

}  // namespace devgate::drivers
