// A software stand-in for vfio, vfio_iommu_type1 and vfio-pci of Linux 6.12: see
// drivers/vfio/model/README.md.
#pragma once

#include <memory>

#include "drivers/api/backend.h"
#include "drivers/api/model_settings.h"
#include "drivers/vfio/model/pci_function.h"

namespace devgate::drivers::vfio {

// "/dev/vfio/vfio" opens a container, which takes the groups of every model in the process. Any
// other path opens this function's group. `host` must outlive all those models.
std::unique_ptr<Backend> make_model(const PciLayout& layout, const MakeFunction& make_function,
                                    ModelHost& host, const ModelSettings& settings);

}  // namespace devgate::drivers::vfio
