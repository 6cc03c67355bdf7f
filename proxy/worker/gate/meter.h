// Usage of the quotas that the gate itself enforces.
#pragma once

#include "policy/base/meter.h"

namespace devgate::gate {

struct Meters {
  explicit Meters(uint64_t* total_pinned) : pinned_bytes(rules::kPinnedBytes, total_pinned) {}

  Usage pinned_bytes;
  Usage mappings{rules::kMappings};
  Usage descriptors{rules::kDescriptors};
  // Memory that the worker allocates for callers, mapped or not.
  Usage buffer_bytes{rules::kPinnedBytes};
  Usage buffers{rules::kMappings};
};

}  // namespace devgate::gate
