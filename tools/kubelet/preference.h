#pragma once

#include "tools/kubelet/offers.h"

namespace devgate::kubelet {

struct AllocationRequest {
  std::set<std::string> available;
  std::set<std::string> must_include;
  size_t count = 0;
};

// Gives the ids of slots that go well together: first on linked chips, and then on one NUMA node.
// It takes the smallest such set that is enough, which leaves the larger sets whole. It gives fewer
// than `count` only if no more devices are available.
std::vector<std::string> prefer(const Slots& slots, const AllocationRequest& request);

}  // namespace devgate::kubelet
