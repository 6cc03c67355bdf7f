// What a model's driver would put in sysfs.
#pragma once

#include <map>
#include <string>

namespace devgate::drivers {

using Attributes = std::map<std::string, std::string>;

struct ModelSysfs {
  std::string driver;
  std::string driver_version;
  Attributes function;  // besides its IDs and NUMA node

  // The model's class device is CLASS/PREFIXn.
  std::string device_class;
  std::string prefix;
  Attributes node;

  Attributes iommu_group;
  Attributes module;
};

}  // namespace devgate::drivers
