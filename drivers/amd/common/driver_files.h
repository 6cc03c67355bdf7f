// What amdgpu adds to a GPU's PCI directory in sysfs, besides the files that the profile lists.
#pragma once

#include "drivers/api/model_sysfs.h"

namespace devgate::drivers::amd {

// Paths are relative to that directory.
struct DriverFiles {
  Attributes files;
  Attributes links;
};

}  // namespace devgate::drivers::amd
