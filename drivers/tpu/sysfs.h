#pragma once

#include <string>

#include "drivers/model_sysfs.h"

namespace devgate::tpu {

// An idle chip's attributes. A value is invented unless docs/devices/tpu.md gives its source.
ModelSysfs gasket_sysfs(const std::string& pci_address);
ModelSysfs vfio_sysfs(const std::string& pci_address);

}  // namespace devgate::tpu
