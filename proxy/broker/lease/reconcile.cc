#include "proxy/broker/lease/reconcile.h"

#include <fmt/format.h>

#include "proxy/broker/lease/blocker.h"
#include "proxy/broker/lease/start_hand_over.h"

namespace devgate::lease {
namespace {

// A device that has gone, or that this broker cannot use, stays dirty until its next lease.
std::vector<drivers::Device> usable(std::span<const std::string> lease_names,
                                    const Inventory& inventory) {
  std::vector<drivers::Device> devices;
  for (const std::string& name : lease_names) {
    for (drivers::Listing& listing :
         inventory.look_up(name).value_or(std::vector<drivers::Listing>())) {
      if (listing.unusable.empty()) devices.push_back(std::move(listing.device));
    }
  }
  return devices;
}

// Starts the hand-over if the device needs one. The result holds no lock.
Result<DeviceSnapshot> advance(const drivers::Device& device, const Inventory& inventory) {
  const os::UniqueFd ledger_lock = TRY(inventory.ledger().lock_all());
  DeviceSnapshot snapshot = TRY(inventory.reconcile(device));
  if (snapshot.drained ? is_hand_over_due(device, snapshot) : snapshot.state == DeviceState::kDirty)
    TRY(start_hand_over(device, snapshot, inventory));
  return inventory.as_shown(snapshot);
}

std::vector<std::string> await_all(const std::vector<drivers::Device>& devices,
                                   const Inventory& inventory, const os::Cancelled& cancelled) {
  std::vector<std::string> problems;
  // All hand-overs start before the first wait, so that they run side by side.
  for (const drivers::Device& device : devices) std::ignore = advance(device, inventory);
  for (const os::Backoff backoff(cancelled); const drivers::Device& device : devices) {
    Result<DeviceSnapshot> snapshot = advance(device, inventory);
    while (snapshot && snapshot->in_transit() &&
           backoff.pause(inventory.policy_of(device).lease.wait_time)) {
      snapshot = advance(device, inventory);
    }
    if (!snapshot) {
      problems.push_back(fmt::format("{}: {}", device.lease_name, snapshot.error().message));
    } else if (snapshot->in_transit() || snapshot->state == DeviceState::kQuarantined) {
      problems.push_back(fmt::format("{}: {}{}", device.lease_name,
                                     snapshot->in_transit() ? "not free yet: " : "quarantined, as ",
                                     describe_activity(*snapshot)));
    }
  }
  return problems;
}

// Gives "free" if it started the hand-over, and otherwise the state of the busy device.
Result<DeviceSnapshot> try_reset(const drivers::Device& device, bool new_tenant,
                                 const Inventory& inventory, std::vector<drivers::Device>& begun) {
  const os::UniqueFd ledger_lock = TRY(inventory.ledger().lock_all());
  DeviceSnapshot snapshot = TRY(inventory.reconcile(device));
  if (!snapshot.lock) return snapshot;
  snapshot.record.attempts = 0;
  TRY(start_hand_over(device, snapshot, inventory, new_tenant));
  begun.push_back(device);
  return DeviceSnapshot{DeviceState::kFree};
}

}  // namespace

// After a reboot or a rebinding, the host may be using the device. Only a lease knows a profile
// that came with its request. In both cases the hand-over waits for the next lease.
bool is_hand_over_due(const drivers::Device& device, const DeviceSnapshot& snapshot) {
  return snapshot.state == DeviceState::kDirty && snapshot.record.instance == device.instance &&
         snapshot.record.profile == device.profile;
}

Result<bool> start_due_hand_overs(std::span<const std::string> lease_names,
                                  const Inventory& inventory) {
  const std::vector<drivers::Device> devices = usable(lease_names, inventory);
  const os::UniqueFd ledger_lock = TRY(inventory.ledger().lock_all());
  bool busy = false;
  Result<> all_started;
  for (const drivers::Device& device : devices) {
    const Result<> started = inventory.reconcile(device).and_then([&](DeviceSnapshot snapshot) {
      busy |= !snapshot.lock && snapshot.in_transit();
      return is_hand_over_due(device, snapshot) ? start_hand_over(device, snapshot, inventory)
                                                : Result<>();
    });
    if (!started) all_started = fail(device.lease_name + ": " + started.error().message);
  }
  TRY(all_started);
  return busy;
}

std::vector<std::string> reconcile_devices(std::span<const std::string> lease_names,
                                           const Inventory& inventory,
                                           const os::Cancelled& cancelled) {
  return await_all(usable(lease_names, inventory), inventory, cancelled);
}

Result<std::vector<std::string>> reset(const std::string& spec, bool new_tenant,
                                       const Inventory& inventory, const os::Cancelled& cancelled) {
  std::vector<drivers::Device> busy;
  std::vector<std::string> passed_over;
  for (auto& [device, unusable] : TRY(inventory.look_up(spec))) {
    if (device.lease_name.empty())
      return fail(spec + ": each sandbox gets a new model, so there is nothing to reset");
    if (unusable.empty()) {
      busy.push_back(std::move(device));
    } else {
      passed_over.push_back(device.lease_name + ": " + unusable);
    }
  }

  std::vector<drivers::Device> begun;
  std::vector<std::string> problems;
  for (const os::Backoff backoff(cancelled); !busy.empty();) {
    for (const drivers::Device& device : std::exchange(busy, {})) {
      const DeviceSnapshot snapshot = TRY(try_reset(device, new_tenant, inventory, begun));
      if (snapshot.state == DeviceState::kFree) continue;
      if (snapshot.state == DeviceState::kLeased) {
        passed_over.push_back(device.lease_name + ": in use; `devgate revoke` ends its sandbox");
      } else if (backoff.pause(inventory.policy_of(device).lease.wait_time)) {
        busy.push_back(device);
      } else {
        problems.push_back(fmt::format("{}: a process is still using it: {}", device.lease_name,
                                       describe_activity(snapshot)));
      }
    }
  }
  std::vector<std::string> names;
  names.reserve(begun.size());
  for (const drivers::Device& device : begun) names.push_back(device.lease_name);
  std::ranges::move(await_all(begun, inventory, cancelled), std::back_inserter(problems));
  if (problems.empty() && names.empty()) problems = std::move(passed_over);
  if (!problems.empty()) return fail(fmt::to_string(fmt::join(problems, "; ")));
  if (names.empty()) return fail(spec + ": none on this host");
  return names;
}

}  // namespace devgate::lease
