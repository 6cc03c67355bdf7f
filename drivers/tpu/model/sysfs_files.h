#pragma once

#include <string>

#include "drivers/api/model_sysfs.h"

namespace devgate::drivers::tpu {

// An idle chip's attributes. docs/devices/tpu.md lists the values that are invented.
ModelSysfs gasket_sysfs(const std::string& pci_address);
ModelSysfs vfio_sysfs(const std::string& pci_address);

}  // namespace devgate::drivers::tpu
