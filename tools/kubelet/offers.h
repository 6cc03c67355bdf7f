// What kubelet is told of the inventory. This file makes no system calls.
#pragma once

#include <map>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "proxy/broker/lease/device_status.h"

namespace devgate::kubelet {

// A slot is what kubelet calls a device: a whole device, or one of its seats.
struct Slot {
  std::string id;
  std::string device;
  std::string problem;  // why it is unhealthy
  int32_t numa_node = -1;
  std::string link_group;
  bool operator==(const Slot&) const = default;
};

using Slots = std::vector<Slot>;

// The key is the resource's name without its domain: "tpu-v4", or "sim-tpu-v4" for that model.
using Offers = std::map<std::string, Slots>;

// `non_pod_sandboxes` holds sandbox ids.
Offers offers_of(std::span<const lease::DeviceStatus> devices,
                 const std::set<std::string>& non_pod_sandboxes);

// The devices behind these slots, if one container can have them all.
Result<std::vector<std::string>> devices_to_grant(const Slots& slots,
                                                  std::span<const std::string> ids);

}  // namespace devgate::kubelet
