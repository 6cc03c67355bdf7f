// The quotas that the gate itself keeps.
#pragma once

#include "policy/meter.h"
#include "policy/policy.h"

namespace devgate {

struct Meters {
  explicit Meters(const Quota& quota, uint64_t* total_pinned = nullptr)
      : pinned_bytes(quota.pinned_bytes, rules::kPinnedBytes, total_pinned),
        mappings(quota.mappings, rules::kMappings),
        descriptors(quota.descriptors, rules::kDescriptors),
        buffer_bytes(quota.pinned_bytes, rules::kPinnedBytes),
        buffers(quota.mappings, rules::kMappings) {}

  Meter pinned_bytes;
  Meter mappings;
  Meter descriptors;
  // Memory that the worker allocates for callers, mapped or not.
  Meter buffer_bytes;
  Meter buffers;
};

}  // namespace devgate
