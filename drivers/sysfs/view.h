// The files that a sandbox is shown in /sys, /proc and /dev, before they are written.
#pragma once

#include <filesystem>
#include <map>
#include <span>
#include <string>

#include "drivers/api/device.h"

namespace devgate::drivers {

// A path is relative to /sys, or absolute. An entry replaces an earlier one at its path.
class View {
 public:
  enum class Type : uint8_t { kDir, kLiveDir, kFile, kLink, kNode };
  struct Entry {
    Type type = Type::kDir;
    std::string content;  // a file's bytes, or a link's absolute target
    uint32_t mode = 0;    // of a file
    uint64_t size = 0;    // of a file that is withheld
    DeviceNode node;
  };
  using Entries = std::map<std::string, Entry>;  // by absolute path, so a directory comes first

  void add_dir(const std::filesystem::path& path);
  void add_live_dir(const std::filesystem::path& path);  // the host's own is mounted on it
  void add_file(const std::filesystem::path& path, std::string content, uint32_t mode = 0444);
  // The file has its size, and reading it fails.
  void withhold(const std::filesystem::path& path, uint32_t mode, uint64_t size);
  void add_link(const std::filesystem::path& path, const std::filesystem::path& target);
  void add_node(const DeviceNode& node);  // with its link in /dev/char or /dev/block
  void add(std::span<const SysfsEntry> entries);

  const Entry* find(const std::filesystem::path& path) const;

  // The nodes that the entries of /sys/dev describe, granted or not.
  std::vector<DeviceNode> described_nodes() const;

  // Leaves out each link whose target is not shown, and with it the name of another device.
  Entries entries() const;

 private:
  std::string make_place(const std::filesystem::path& path);

  Entries entries_;
};

}  // namespace devgate::drivers
