// Reading sysfs. Paths are relative to its root.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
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

// Gives char/MAJOR:MINOR or block/MAJOR:MINOR, as /sys/dev and /dev have it.
std::filesystem::path number_path(const DeviceNode& node);
std::optional<DeviceNode> node_in_uevent(const std::string& uevent, bool block);

class Sysfs {
 public:
  struct Entry {
    std::string name;
    std::filesystem::file_type type = std::filesystem::file_type::none;
    uint32_t mode = 0;
    uint64_t size = 0;
    bool is_binary = false;  // Such an attribute is a window on the device's memory or firmware.
  };
  using Observer = std::function<void(const std::filesystem::path&)>;

  // `before_read` is told of each file that `first_bytes` is about to read.
  explicit Sysfs(const std::filesystem::path& root, Observer before_read = {});

  std::optional<std::string> text(const std::filesystem::path& file) const;
  // Reads only `count` bytes, which matters where a read reaches the device.
  std::optional<std::string> first_bytes(const std::filesystem::path& file, size_t count) const;
  std::optional<std::string> line(const std::filesystem::path& file) const;
  std::vector<std::string> list(const std::filesystem::path& dir) const;  // sorted
  std::vector<Entry> entries(const std::filesystem::path& dir) const;
  // Like `resolve` but quicker, for a link whose own path has no link in it.
  std::optional<std::filesystem::path> target_of(const std::filesystem::path& link) const;
  std::optional<std::filesystem::path> resolve(const std::filesystem::path& link) const;
  bool has(const std::filesystem::path& entry) const;  // a broken link counts

  // Returns a text that changes when any of the entries is removed or recreated, even by a reboot.
  std::string identity(const std::vector<std::string>& entries) const;

  // Where in /dev a class device's node would be.
  std::string node_path(const std::filesystem::path& dir) const;

  // The links in the /dev beside this root, with their targets, but for those named by number.
  std::map<std::filesystem::path, std::filesystem::path> udev_links() const;

  // A malformed entry gives an error that names its path.
  Result<std::optional<ClassDevice>> find_node(const std::string& path) const;
  Result<PciFunction> read_function(const std::filesystem::path& link) const;

  Result<std::vector<std::string>> pci_addresses() const;  // sorted

 private:
  tl::unexpected<Error> malformed(const std::filesystem::path& entry, std::string_view how) const;
  Result<std::string> read_id(const std::filesystem::path& file) const;
  Result<std::string> read_link_name(const std::filesystem::path& link) const;

  std::filesystem::path root_;
  Observer before_read_;
};

}  // namespace devgate::drivers
