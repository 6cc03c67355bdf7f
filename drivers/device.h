// A device as it is granted: what to open, and what its sandbox is shown.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace devgate {

struct DeviceNode {
  std::string path;
  size_t descriptor = 0;  // index into Profile::descriptors
  bool block = false;
  uint32_t major_number = 0;
  uint32_t minor_number = 0;
};

struct SysfsEntry {
  enum class Type : uint8_t { kFile, kLink, kLiveFolder };
  Type type = Type::kFile;
  std::string path;     // relative to /sys
  std::string content;  // a file's text, or a link's target relative to /sys
};

struct Device {
  std::string name;  // a PCI address, a node or a model
  std::string profile;
  std::string model;  // "sim:..."; empty for hardware
  std::string pci_address;
  std::string pci_id;
  int numa_node = -1;
  std::vector<DeviceNode> nodes;
  std::vector<SysfsEntry> sysfs;
};

}  // namespace devgate
