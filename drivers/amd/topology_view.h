// The topology that a sandbox is shown: only the granted GPUs, each reduced to the sandbox's share.
#pragma once

#include <span>

#include "drivers/amd/common/topology.h"
#include "drivers/api/device.h"
#include "policy/rules/policy.h"

namespace devgate::drivers::amd {

// `gpus` are all the GPUs of one sandbox. This narrows each GPU's `agent`, and adds the topology to
// the first GPU's `sysfs`.
Result<> show_shares(const Topology& host, const policy::Policy& policy,
                     std::span<Device* const> gpus);

}  // namespace devgate::drivers::amd
