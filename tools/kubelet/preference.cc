#include "tools/kubelet/preference.h"

#include <algorithm>
#include <tuple>

namespace devgate::kubelet {
namespace {

using Pool = std::vector<const Slot*>;

bool on_one_device(const Slot* one, const Slot* other) { return one->device == other->device; }

bool linked(const Slot* one, const Slot* other) {
  return !one->link_group.empty() && one->link_group == other->link_group;
}

// If neither slot has links, only the NUMA node counts.
bool near(const Slot* one, const Slot* other) {
  return one->link_group == other->link_group && one->numa_node == other->numa_node;
}

using Affinity = bool (*)(const Slot*, const Slot*);

size_t count_related(const Slot* slot, const Pool& pool, Affinity affinity) {
  return static_cast<size_t>(
      std::ranges::count_if(pool, [&](const Slot* other) { return affinity(slot, other); }));
}

// Lower is better: related to a chosen slot, else in the smallest set that is enough, else in the
// largest set.
auto rank(const Slot* slot, const Pool& chosen, const Pool& left, size_t missing,
          Affinity affinity) {
  const size_t size = std::max<size_t>(count_related(slot, left, affinity), 1);
  const bool enough = size >= missing;
  return std::tuple(count_related(slot, chosen, affinity) == 0, !enough,
                    enough ? size : missing - size);
}

}  // namespace

std::vector<std::string> prefer(const Slots& slots, const AllocationRequest& request) {
  Pool chosen;
  Pool seats;
  for (const Slot& slot : slots) {
    if (request.must_include.contains(slot.id)) {
      chosen.push_back(&slot);
    } else if (request.available.contains(slot.id) && slot.problem.empty()) {
      seats.push_back(&slot);
    }
  }
  Pool left;  // one for each device
  for (const Slot* seat : seats) {
    if (count_related(seat, left, &on_one_device) + count_related(seat, chosen, &on_one_device) ==
        0)
      left.push_back(seat);
  }
  while (chosen.size() < request.count && !left.empty()) {
    const size_t missing = request.count - chosen.size();
    const auto best = std::ranges::min_element(left, {}, [&](const Slot* slot) {
      const size_t crowding = seats.size() - count_related(slot, seats, &on_one_device);
      return std::tuple(rank(slot, chosen, left, missing, &linked), crowding,
                        rank(slot, chosen, left, missing, &near));
    });
    chosen.push_back(*best);
    left.erase(best);
  }
  std::vector<std::string> ids;
  ids.reserve(chosen.size());
  for (const Slot* slot : chosen) ids.push_back(slot->id);
  return ids;
}

}  // namespace devgate::kubelet
