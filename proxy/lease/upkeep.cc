#include "proxy/lease/upkeep.h"

#include <fmt/format.h>

#include "proxy/hand_over/start.h"
#include "proxy/lease/obstacle.h"

namespace devgate {
namespace {

// One that has gone, or that this broker cannot use, stays dirty until its next lease.
std::vector<Device> usable(std::span<const std::string> lease_names, const Inventory& inventory) {
  std::vector<Device> devices;
  for (const std::string& name : lease_names) {
    for (Listing& listing : inventory.look_up(name).value_or(std::vector<Listing>())) {
      if (listing.unusable.empty()) devices.push_back(std::move(listing.device));
    }
  }
  return devices;
}

// The standing comes back without the lock.
Result<Standing> advance(const Device& device, const Inventory& inventory) {
  const UniqueFd frozen = TRY(inventory.ledger().freeze());
  Standing standing = TRY(inventory.inspect(device));
  if (standing.drained ? is_hand_over_due(device, standing) : standing.state == DeviceState::kDirty)
    TRY(start_hand_over(device, standing, inventory));
  return inventory.as_shown(standing);
}

std::vector<std::string> await_all(const std::vector<Device>& devices, const Inventory& inventory,
                                   const Cancelled& cancelled) {
  std::vector<std::string> problems;
  for (const Device& device : devices) std::ignore = advance(device, inventory);  // side by side
  for (const Patience patience(cancelled); const Device& device : devices) {
    Result<Standing> standing = advance(device, inventory);
    while (standing && standing->in_transit() &&
           patience.pause(inventory.policy_of(device).lease.wait_time)) {
      standing = advance(device, inventory);
    }
    if (!standing) {
      problems.push_back(fmt::format("{}: {}", device.lease_name, standing.error().message));
    } else if (standing->in_transit() || standing->state == DeviceState::kQuarantined) {
      problems.push_back(fmt::format("{}: {}{}", device.lease_name,
                                     standing->in_transit() ? "not free yet: " : "quarantined, as ",
                                     describe_activity(*standing)));
    }
  }
  return problems;
}

// Starts the hand-over and says "free", or says who has the lock.
Result<Standing> try_reset(const Device& device, bool new_tenant, const Inventory& inventory,
                           std::vector<Device>& begun) {
  const UniqueFd frozen = TRY(inventory.ledger().freeze());
  Standing standing = TRY(inventory.inspect(device));
  if (!standing.lock) return standing;
  standing.record.attempts = 0;
  TRY(start_hand_over(device, standing, inventory, new_tenant));
  begun.push_back(device);
  return Standing{DeviceState::kFree};
}

}  // namespace

// After a reboot or a rebinding it may be in someone else's use, and only a lease knows a profile
// that came with its request. So those wait for a lease.
bool is_hand_over_due(const Device& device, const Standing& standing) {
  return standing.state == DeviceState::kDirty && standing.record.instance == device.instance &&
         standing.record.profile == device.profile;
}

Result<bool> start_due_hand_overs(std::span<const std::string> lease_names,
                                  const Inventory& inventory) {
  const std::vector<Device> devices = usable(lease_names, inventory);
  const UniqueFd frozen = TRY(inventory.ledger().freeze());
  bool busy = false;
  Result<> all_started;
  for (const Device& device : devices) {
    const Result<> started = inventory.inspect(device).and_then([&](Standing standing) {
      busy |= !standing.lock && standing.in_transit();
      return is_hand_over_due(device, standing) ? start_hand_over(device, standing, inventory)
                                                : Result<>();
    });
    if (!started) all_started = fail(device.lease_name + ": " + started.error().message);
  }
  TRY(all_started);
  return busy;
}

std::vector<std::string> settle(std::span<const std::string> lease_names,
                                const Inventory& inventory, const Cancelled& cancelled) {
  return await_all(usable(lease_names, inventory), inventory, cancelled);
}

Result<std::vector<std::string>> reset(const std::string& spec, bool new_tenant,
                                       const Inventory& inventory, const Cancelled& cancelled) {
  std::vector<Device> busy;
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

  std::vector<Device> begun;
  std::vector<std::string> problems;
  for (const Patience patience(cancelled); !busy.empty();) {
    for (const Device& device : std::exchange(busy, {})) {
      const Standing standing = TRY(try_reset(device, new_tenant, inventory, begun));
      if (standing.state == DeviceState::kFree) continue;
      if (standing.state == DeviceState::kLeased) {
        passed_over.push_back(device.lease_name + ": in use; `devgate revoke` ends its sandbox");
      } else if (patience.pause(inventory.policy_of(device).lease.wait_time)) {
        busy.push_back(device);
      } else {
        problems.push_back(fmt::format("{}: a process is still using it: {}", device.lease_name,
                                       describe_activity(standing)));
      }
    }
  }
  std::vector<std::string> names;
  names.reserve(begun.size());
  for (const Device& device : begun) names.push_back(device.lease_name);
  std::ranges::move(await_all(begun, inventory, cancelled), std::back_inserter(problems));
  if (problems.empty() && names.empty()) problems = std::move(passed_over);
  if (!problems.empty()) return fail(fmt::to_string(fmt::join(problems, "; ")));
  if (names.empty()) return fail(spec + ": none on this host");
  return names;
}

}  // namespace devgate
