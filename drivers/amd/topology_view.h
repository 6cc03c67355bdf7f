// What a sandbox is told of its GPUs: the granted ones alone, each cut down to its share.
#pragma once

#include <span>

#include "drivers/amd/topology.h"
#include "drivers/device.h"
#include "policy/policy.h"

namespace devgate::amd {

// `gpus` are all of one sandbox's. It narrows the `agent` of each, and adds the topology to the
// `sysfs` of the first.
Result<> show_shares(const Topology& host, const Policy& policy, std::span<Device* const> gpus);

}  // namespace devgate::amd
