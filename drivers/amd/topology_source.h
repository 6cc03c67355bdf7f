// Where the topology of some GPUs is read from.
#pragma once

#include <span>

#include "drivers/amd/common/topology.h"
#include "drivers/api/model_info.h"
#include "drivers/sysfs/sysfs.h"

namespace devgate::drivers::amd {

// Returns the topology of `host`, which must outlive the result. If `gpus` are models, it simulates
// a host with at least two of them, so that a sandbox's view always has a GPU to hide.
Topology topology_with(std::span<const Model> models, const Sysfs* host,
                       std::span<Device* const> gpus);

}  // namespace devgate::drivers::amd
