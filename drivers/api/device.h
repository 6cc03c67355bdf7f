// A device as it is granted: what to open, and what its sandbox is shown.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "drivers/api/attribute_map.h"
#include "drivers/api/model_settings.h"

namespace devgate::drivers {

struct DeviceNode {
  std::string path;
  size_t descriptor = 0;  // index into Profile::descriptors
  bool block = false;
  uint32_t major_number = 0;
  uint32_t minor_number = 0;
};

struct SysfsEntry {
  enum class Type : uint8_t { kFile, kLink, kLiveDir };
  Type type = Type::kFile;
  std::string path;     // relative to /sys, or absolute under /proc or /dev
  std::string content;  // a file's text, or a link's target in the form of `path`
};

// A device is one function, or several that cannot be kept apart.
struct Function {
  std::string address;             // empty unless it is a PCI function
  std::vector<std::string> nodes;  // indexed like Profile::nodes
};

struct Device {
  std::string name;  // a PCI address, a node or a model
  std::string profile;
  std::string model;  // "sim:..."; empty for hardware
  std::string pci_address;
  std::string pci_id;
  int numa_node = -1;
  std::vector<DeviceNode> nodes;  // of all its functions
  std::vector<SysfsEntry> sysfs;

  std::vector<Function> functions;
  std::string driver;
  std::string driver_version;
  std::string iommu_group;
  std::string lease_name;            // empty for a model that was made for one sandbox
  std::vector<std::string> anchors;  // sysfs entries that exist while the driver is bound
  std::string instance;  // the anchors' identity, which a reboot, hot-plug or rebinding changes
  ModelFaults faults;
  uint32_t seat = 0;                           // which of the sandboxes that share it this one is
  std::map<std::string, uint64_t> properties;  // what its driver says of it, for its family's code
  std::optional<AttributeMap> agent;           // once granted, it describes the sandbox's share
  std::string uuid;                            // as its vendor's tools spell it, if it has one
  // The attribute, relative to /sys, in which its guard reports the sandbox's use of its memory.
  std::string memory_attribute;
};

}  // namespace devgate::drivers
