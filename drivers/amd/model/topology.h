// What the driver would put in sysfs.
#pragma once

#include <cstddef>
#include <map>
#include <string>

#include "drivers/amd/common/agent.h"
#include "drivers/amd/common/driver_files.h"
#include "drivers/amd/model/chip.h"
#include "drivers/api/model_sysfs.h"

namespace devgate::drivers::amd::model {

// Returns a whole host's KFD topology, by path below its root. Node 0 is the CPU, and GPU i is node
// i + 1. Except for its links, a GPU's files do not depend on how many GPUs follow it.
std::map<std::string, std::string> topology_of(Chip chip, size_t gpus, bool older_driver);

ModelSysfs sysfs_of(Chip chip);

// `gpu` holds the properties of one GPU's node in that topology.
DriverFiles driver_files_of(const Properties& gpu);

}  // namespace devgate::drivers::amd::model
