// Finds a GPU in the topology.
#pragma once

#include "drivers/amd/topology.h"
#include "drivers/device.h"

namespace devgate::amd {

// Fills in `properties` and `agent` for the whole GPU. An error says why the GPU cannot be granted.
Result<> survey(const Topology& topology, Device& gpu);

}  // namespace devgate::amd
