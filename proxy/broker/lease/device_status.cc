#include "proxy/broker/lease/device_status.h"

#include <fmt/core.h>

#include <array>

#include "drivers/hand_over.h"
#include "proxy/broker/lease/blocker.h"
#include "proxy/broker/lease/inventory.h"

namespace devgate::lease {
namespace {

constexpr std::array kStateNames{"free",  "leased",       "releasing",
                                 "dirty", "handing-over", "quarantined"};

std::vector<std::string> caveats_of(const policy::Policy& policy, const drivers::Device& device,
                                    const Result<DeviceSnapshot>& snapshot) {
  const auto caveat = [&](std::string_view doubt, std::string_view act, std::string_view key,
                          bool accepted) {
    return fmt::format("it is unproven that {}; {} {} {}.lease.{}", doubt, act,
                       accepted ? "is allowed by" : "needs", policy.profile.name, key);
  };
  std::vector<std::string> caveats;
  const auto add_uncleared = [&](const std::string& what) {
    caveats.push_back(caveat("a hand-over clears " + what, "changing tenant",
                             "accept_uncleared_memory", policy.lease.accept_uncleared_memory));
  };
  const policy::HandOver::Memory memory = policy.profile.hand_over.memory;
  const std::string permission = drivers::uncleared_permission(policy);
  if (memory == policy::HandOver::Memory::kUnproven) {
    add_uncleared("memory");
  } else if (!permission.empty()) {
    add_uncleared("memory, as the policy allows " + permission);
  } else if (memory == policy::HandOver::Memory::kCleared && snapshot &&
             snapshot->record.uncleared) {
    add_uncleared("all that earlier policies let tenants write to " + device.lease_name);
  }
  if (policy.profile.hand_over.linked && !policy.lease.linked_groups &&
      !policy.lease.whole_groups) {
    const bool needs_both = policy.lease.accept_split_links && !permission.empty() &&
                            !policy.lease.accept_uncleared_memory;
    caveats.push_back(caveat("linked chips are isolated", "splitting them between tenants",
                             needs_both ? "accept_uncleared_memory" : "accept_split_links",
                             policy.lease.accept_split_links && !needs_both));
  }
  return caveats;
}

DeviceStatus identify(const drivers::Device& device) {
  DeviceStatus status{.name = device.lease_name,
                      .kind = device.profile,
                      .model = !device.model.empty(),
                      .pci_id = device.pci_id,
                      .driver = device.driver,
                      .driver_version = device.driver_version,
                      .numa_node = device.numa_node,
                      .agent = device.agent};
  if (status.model) return status;  // each sandbox has it at a place of its own
  status.iommu_group = device.iommu_group;
  status.uuid = device.uuid;
  if (!device.pci_address.empty()) status.pci_addresses.push_back(device.pci_address);
  for (const drivers::Function& function : device.functions) {
    if (function.address != device.pci_address) status.pci_addresses.push_back(function.address);
  }
  for (const drivers::DeviceNode& node : device.nodes) status.nodes.push_back(node.path);
  return status;
}

std::string link_group_of(const drivers::Device& device, const policy::Policy& policy) {
  if (!policy.profile.hand_over.linked) return "";
  if (!policy.lease.linked_groups) return device.profile;
  for (const std::vector<std::string>& group : *policy.lease.linked_groups) {
    if (std::ranges::count(group, device.lease_name) > 0) return group.front();
  }
  return "";
}

void add_maintenance(const DeviceSnapshot& snapshot, DeviceStatus& status) {
  if (snapshot.record.condition == DeviceRecord::Condition::kQuarantined) {
    status.out_of_service = "quarantined, as " + snapshot.record.reason;
    if (snapshot.state == DeviceState::kLeased)
      status.detail = "once released, " + status.out_of_service;
  } else if (snapshot.drained) {
    status.out_of_service = "drained";
    const bool idle = snapshot.state == DeviceState::kFree || snapshot.state == DeviceState::kDirty;
    status.state = idle ? "drained" : "draining";
  }
}

void add_state(const drivers::Listing& listing, const Result<DeviceSnapshot>& snapshot,
               DeviceStatus& status) {
  status.state = "unknown";
  if (snapshot) {
    status.state = kStateNames.at(static_cast<size_t>(snapshot->state));
    status.holder = snapshot->holder;
    status.tenant = snapshot->record.tenant;
    status.detail = describe_activity(*snapshot);
    status.seconds = static_cast<uint64_t>(std::max<int64_t>(0, snapshot->elapsed.count()));
    add_maintenance(*snapshot, status);
  } else {
    status.out_of_service = status.detail = snapshot.error().message;
  }
  // A device that another broker has leased is shown as leased, even if this one cannot use it.
  if (!listing.unusable.empty()) {
    if (status.holder.empty()) status.state = "unusable";
    status.out_of_service = status.detail = listing.unusable;
  }
}

}  // namespace

Result<std::vector<DeviceStatus>> device_statuses(const Inventory& inventory,
                                                  std::span<const std::string> also) {
  const std::vector<drivers::Listing> listings = TRY(inventory.list(also));
  const std::set<std::string> kept = inventory.kept_for_pods();
  const os::UniqueFd ledger_lock = TRY(inventory.ledger().lock_all());
  std::vector<DeviceStatus> statuses;
  for (const drivers::Listing& listing : listings) {
    DeviceStatus& status = statuses.emplace_back(identify(listing.device));
    status.advertised = inventory.is_advertised(listing, kept);
    const bool visible = status.model || ::geteuid() == 0;
    Result<DeviceSnapshot> snapshot =
        visible ? inventory.reconcile(listing.device) : fail("only root can see its state");
    if (snapshot) snapshot = inventory.as_shown(*snapshot);
    add_state(listing, snapshot, status);
    if (const policy::Policy* policy = inventory.catalog().find(status.kind)) {
      status.caveats = caveats_of(*policy, listing.device, snapshot);
      status.seats = policy->lease.seats;
      status.link_group = link_group_of(listing.device, *policy);
    }
  }
  return statuses;
}

}  // namespace devgate::lease
