// The part of a policy that decides whether a device is granted at all.
#pragma once

#include <algorithm>
#include <chrono>
#include <optional>
#include <string>
#include <vector>

namespace devgate::policy {

struct LeaseSettings {
  std::optional<std::vector<std::string>> pci_ids;  // narrows the profile's list
  bool require_iommu = false;
  uint32_t seats = 1;  // how many sandboxes may have the device at once

  // Groups of linked devices, by lease name. If this is absent, any two devices of a linked profile
  // may be linked.
  std::optional<std::vector<std::vector<std::string>>> linked_groups;
  bool whole_groups = false;  // a sandbox gets all the devices of a linked group, or none

  // The operator's opt-ins.
  std::vector<std::string> accept_driver_versions;
  bool accept_uncleared_memory = false;
  bool accept_split_links = false;

  std::chrono::seconds hand_over_time{120};
  std::chrono::seconds wait_time{180};

  bool may_link(const std::string& one, const std::string& other) const {
    return !linked_groups || std::ranges::any_of(*linked_groups, [&](const auto& group) {
      return std::ranges::count(group, one) > 0 && std::ranges::count(group, other) > 0;
    });
  }

  // Links that the operator has declared are never split between sandboxes.
  bool may_split() const { return accept_split_links && !linked_groups && !whole_groups; }
};

}  // namespace devgate::policy
