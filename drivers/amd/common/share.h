// The share of one GPU that a policy gives one sandbox.
#pragma once

#include <cstdint>
#include <optional>

#include "drivers/api/device.h"
#include "policy/base/extent.h"
#include "policy/rules/policy.h"

namespace devgate::drivers::amd {

struct Share {
  uint64_t vram_bytes = 0;  // never more than the GPU has
  uint64_t gtt_bytes = 0;   // over all the sandbox's GPUs
  uint64_t queues = 0;
  uint32_t max_priority = 0;
  // The sandbox's bits in the driver's CU mask; absent if it has all. It numbers them from 0.
  std::optional<Extent> compute_units;
  // This rule refuses to pin memory that the GPU and the CPU would see at different addresses.
  std::optional<Rule> same_address;
};

// Finds the errors in the policy's guard rules that do not depend on the GPU.
Result<> check_rules(const policy::Policy& policy);

// Fails, with a reason for the operator, if the policy does not select this GPU or does not fit it.
Result<Share> share_of(const policy::Policy& policy, const Device& gpu);

}  // namespace devgate::drivers::amd
