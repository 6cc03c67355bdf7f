// One line of `devgate devices`.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "drivers/api/attribute_map.h"
#include "policy/base/result.h"

namespace devgate::lease {

class Inventory;

// admin.proto says what each field holds.
struct DeviceStatus {
  std::string name;
  std::string kind;
  bool model = false;
  std::vector<std::string> pci_addresses;
  std::string pci_id;
  std::string driver;
  std::string driver_version;
  std::string iommu_group;
  std::string uuid;
  int32_t numa_node = -1;
  std::vector<std::string> nodes;
  std::string state;
  std::string holder;
  std::string tenant;
  std::string detail;
  uint64_t seconds = 0;
  std::vector<std::string> caveats;
  std::optional<drivers::AttributeMap> agent;
  std::string out_of_service;
  uint32_t seats = 1;
  std::string link_group;
  bool advertised = false;
};

// `also` names more devices to list, which are neither on PCI nor offered.
Result<std::vector<DeviceStatus>> device_statuses(const Inventory& inventory,
                                                  std::span<const std::string> also);

}  // namespace devgate::lease
