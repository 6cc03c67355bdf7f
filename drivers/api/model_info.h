// What is known of a model without its code: its name, its nodes and what sysfs would say of it.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "drivers/api/model_settings.h"
#include "drivers/api/model_sysfs.h"

namespace devgate::drivers {

struct Model {
  std::string_view name;
  std::string_view profile;
  std::string_view pci_id;  // empty unless it is on a PCI bus
  uint32_t major_number = 0;
  uint32_t misc_minor_number = 0;  // of a node that all its devices share
  ModelSysfs (*sysfs)(const std::string& pci_address) = nullptr;
  uint32_t first_number = 0;  // of its nodes
  bool serves_all = false;    // one instance stands for all of a sandbox's devices of this model
  // What its driver would say in /sys of a host with so many of these, if it says so in one place.
  Attributes (*topology)(uint32_t devices, const ModelFaults&) = nullptr;
};

}  // namespace devgate::drivers
