// Where the topology of some GPUs is read from.
#pragma once

#include <span>

#include "drivers/amd/topology.h"
#include "drivers/sysfs.h"

namespace devgate::amd {

// That of `host`, which must outlive it, unless `gpus` are models. Then it is that of a host with
// at least two of them, so that a sandbox's view always has something to leave out.
Topology topology_with(const Sysfs* host, std::span<Device* const> gpus);

}  // namespace devgate::amd
