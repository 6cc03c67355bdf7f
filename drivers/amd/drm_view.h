// What libdrm, the SMI libraries and tinygrad read of one GPU outside the topology.
#pragma once

#include "drivers/api/device.h"
#include "drivers/sysfs/sysfs.h"
#include "policy/rules/policy.h"

namespace devgate::drivers::amd {

// Adds the GPU's IP blocks and the sizes of the sandbox's share to its `sysfs`, and takes its
// readings out. A model also gets a primary node (cardN). That is none of the GPU's `nodes`, so it
// cannot be opened.
Result<> show_drm(const Sysfs& host, const policy::Policy& policy, Device& gpu);

}  // namespace devgate::drivers::amd
