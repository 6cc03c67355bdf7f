// Finds a GPU in the topology.
#pragma once

#include "drivers/amd/common/topology.h"
#include "drivers/api/device.h"

namespace devgate::drivers::amd {

// Fills in `properties` and `agent` for the whole GPU. An error says why the GPU cannot be granted.
Result<> probe(const Topology& topology, Device& gpu);

}  // namespace devgate::drivers::amd
