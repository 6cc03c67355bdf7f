// What the driver would put in sysfs.
#pragma once

#include <cstddef>
#include <map>
#include <string>

#include "drivers/amd/model/chip.h"
#include "drivers/model_sysfs.h"

namespace devgate::amd::model {

// A whole host's KFD topology, by path below its root. Node 0 is the CPU and GPU i is node i + 1,
// whose files are the same however many GPUs follow it, but for its links to them.
std::map<std::string, std::string> topology_of(Chip chip, size_t gpus, bool older_driver);

ModelSysfs sysfs_of(Chip chip);

}  // namespace devgate::amd::model
