#pragma once

#include "tools/kubelet/offers.h"

namespace devgate::kubelet {

struct Wish {
  std::set<std::string> available;
  std::set<std::string> must_include;
  size_t count = 0;
};

// The ids of slots that go well together: on chips that are linked, and then on one NUMA node. It
// takes the smallest such set that is enough, which leaves larger ones whole. Fewer than were
// wished for only if no more devices are to be had.
std::vector<std::string> prefer(const Slots& slots, const Wish& wish);

}  // namespace devgate::kubelet
