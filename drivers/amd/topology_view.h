// The topology that a sandbox is shown: only the granted GPUs, each reduced to the sandbox's share.
#pragma once

#include <span>

#include "drivers/amd/topology.h"
#include "drivers/device.h"
#include "policy/policy.h"

namespace devgate::amd {

// `gpus` are all the GPUs of one sandbox. This narrows each GPU's `agent`, and adds the topology to
// the first GPU's `sysfs`.
Result<> show_shares(const Topology& host, const Policy& policy, std::span<Device* const> gpus);

}  // namespace devgate::amd
