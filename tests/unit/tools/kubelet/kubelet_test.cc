// What the device plugin tells kubelet, and which devices it would rather have together.
#include "tests/unit/support/catch.h"
#include "tools/common/allocation.h"
#include "tools/kubelet/preference.h"

namespace devgate::kubelet {
namespace {

using Ids = std::vector<std::string>;

Slot chip(const std::string& name, const std::string& group, int32_t node) {
  return {name, name, "", node, group};
}

Ids preferred(const Slots& slots, size_t count, std::set<std::string> must_include = {},
              const Ids& taken = {}) {
  AllocationRequest request{.must_include = std::move(must_include), .count = count};
  for (const Slot& slot : slots) {
    if (std::ranges::count(taken, slot.id) == 0) request.available.insert(slot.id);
  }
  Ids ids = prefer(slots, request);
  std::ranges::sort(ids);
  return ids;
}

Slots shared_gpus() {
  const std::vector<lease::DeviceStatus> gpus{
      {.name = "a", .kind = "gpu", .seats = 3, .advertised = true},
      {.name = "b", .kind = "gpu", .holder = "pod,stray", .seats = 3, .advertised = true}};
  return offers_of(gpus, {"stray"}).at("gpu");
}

TEST_CASE("Kubelet: linked chips go together, and large groups stay whole", "[kubelet]") {
  const Slots slots{chip("a", "four", 0), chip("b", "two", 0),  chip("c", "four", 1),
                    chip("d", "", 0),     chip("e", "four", 0), chip("f", "two", 1),
                    chip("g", "four", 1)};
  CHECK(preferred(slots, 1) == Ids{"d"});
  CHECK(preferred(slots, 2) == Ids{"b", "f"});
  CHECK(preferred(slots, 2, {}, {"f"}) == Ids{"a", "e"});
  CHECK(preferred(slots, 2, {"c"}) == Ids{"c", "g"});
  CHECK(preferred(slots, 4) == Ids{"a", "c", "e", "g"});
  CHECK(preferred(slots, 6) == Ids{"a", "b", "c", "e", "f", "g"});
  CHECK(preferred(slots, 9).size() == slots.size());
}

TEST_CASE("Kubelet: chips with no links keep to one NUMA node", "[kubelet]") {
  const Slots slots{chip("a", "", 0), chip("b", "", 1), chip("c", "", 1), chip("d", "", 2)};
  CHECK(preferred(slots, 2) == Ids{"b", "c"});
  CHECK(preferred(slots, 1, {}, {"a"}) == Ids{"d"});
}

TEST_CASE("Kubelet: each seat is a slot, less those that others hold", "[kubelet]") {
  const Slots slots = shared_gpus();
  Ids healthy;
  for (const Slot& slot : slots) {
    if (slot.problem.empty()) healthy.push_back(slot.id);
  }
  CHECK(healthy == Ids{"a", "a@1", "a@2", "b", "b@1"});
  CHECK(preferred(slots, 2) == Ids{"a", "b"});
  CHECK(preferred(slots, 3).size() == 2);
  CHECK(preferred(slots, 1, {}, {"a", "a@1"}) == Ids{"b"});
}

TEST_CASE("Kubelet: an allocation names devices, and only healthy ones, once each", "[kubelet]") {
  const auto granted = [](const Ids& ids) {
    const auto devices = devices_to_grant(shared_gpus(), ids);
    return devices ? *devices : Ids{devices.error().message};
  };
  CHECK(granted({"a@2", "b"}) == Ids{"a", "b"});
  CHECK(granted({"a", "a@1"}) ==
        Ids{"a: a container can have only one of its seats; ask for fewer"});
  CHECK(granted({"b@2"}) == Ids{"b@2: in use by sandbox stray, which is in no pod"});
  CHECK(granted({"c"}) == Ids{"c: devgated offers no such device"});
  for (const std::string name : {"/dev/dpu_rank0", "0000:00:05.0", "sim:tpu-v4#1"})
    CHECK(common::device_allocated_at(common::allocation_path(name)) == name);
  CHECK(!common::device_allocated_at("/dev/null"));
}

}  // namespace
}  // namespace devgate::kubelet
