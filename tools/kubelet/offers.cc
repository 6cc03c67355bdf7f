#include "tools/kubelet/offers.h"

#include <fmt/core.h>

#include <algorithm>
#include <ranges>

namespace devgate::kubelet {
namespace {

std::string resource_of(const lease::DeviceStatus& device) {
  if (!device.model) return device.kind;
  std::string model = device.name.substr(0, device.name.find('#'));
  std::ranges::replace(model, ':', '-');
  return model;
}

// kubelet knows nothing of podman or `devgate run`, so their seats are shown as unhealthy.
void add_slots(const lease::DeviceStatus& device, const std::set<std::string>& non_pod_sandboxes,
               Slots& slots) {
  std::vector<std::string> others;
  for (const auto& part : std::views::split(device.holder, ',')) {
    std::string holder(part.begin(), part.end());
    if (non_pod_sandboxes.contains(holder)) others.push_back(std::move(holder));
  }
  for (uint32_t seat = 0; seat < device.seats; ++seat) {
    // The first slot has the device's own name, so its id survives a change of `seats`.
    Slot slot{seat == 0 ? device.name : fmt::format("{}@{}", device.name, seat), device.name,
              device.out_of_service, device.numa_node, device.link_group};
    if (const size_t from_last = device.seats - 1 - seat;
        slot.problem.empty() && from_last < others.size()) {
      slot.problem = fmt::format("in use by sandbox {}, which is in no pod", others[from_last]);
    }
    slots.push_back(std::move(slot));
  }
}

}  // namespace

Offers offers_of(std::span<const lease::DeviceStatus> devices,
                 const std::set<std::string>& non_pod_sandboxes) {
  Offers offers;
  for (const lease::DeviceStatus& device : devices) {
    if (device.advertised) add_slots(device, non_pod_sandboxes, offers[resource_of(device)]);
  }
  return offers;
}

Result<std::vector<std::string>> devices_to_grant(const Slots& slots,
                                                  std::span<const std::string> ids) {
  std::vector<std::string> devices;
  for (const std::string& id : ids) {
    const auto slot = std::ranges::find(slots, id, &Slot::id);
    if (slot == slots.end()) return fail(id + ": devgated offers no such device");
    if (!slot->problem.empty()) return fail(id + ": " + slot->problem);
    if (std::ranges::count(devices, slot->device) > 0) {
      return fail(slot->device + ": a container can have only one of its seats; ask for fewer");
    }
    devices.push_back(slot->device);
  }
  return devices;
}

}  // namespace devgate::kubelet
