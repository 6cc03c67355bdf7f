#pragma once

#include <string>

#include "drivers/model_sysfs.h"

namespace devgate::tpu {

// An idle chip's attributes. docs/devices/tpu.md lists the values that are invented.
ModelSysfs gasket_sysfs(const std::string& pci_address);
ModelSysfs vfio_sysfs(const std::string& pci_address);

}  // namespace devgate::tpu
