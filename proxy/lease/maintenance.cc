#include "proxy/lease/maintenance.h"

#include <fmt/core.h>
#include <unistd.h>

#include <ranges>

#include "proxy/hand_over/start.h"
#include "proxy/lease/obstacle.h"
#include "proxy/lease/upkeep.h"

namespace devgate {
namespace {

// Unusable devices are included, since a device may have no driver during maintenance.
Result<std::vector<Listing>> meant_by(const std::string& spec, const Inventory& inventory) {
  std::vector<Listing> listings = TRY(inventory.look_up(spec));
  std::erase_if(listings,
                [&](const Listing& one) { return !inventory.is_meant_by(spec, one.device); });
  if (listings.empty()) return fail(spec + ": none on this host; `devgate devices` has the names");
  if (listings[0].device.lease_name.empty())
    return fail(spec + ": each sandbox gets a new model, unless the daemon lists it in `devices`");
  return listings;
}

void note(const std::string& kind, const Ledger& ledger, const Device& device = {},
          const std::string& detail = "") {
  EventLog{ledger.audit_dir(), ledger.state_dir()}.add(
      {.kind = kind,
       .user = ::geteuid(),
       .device = device.lease_name,
       .profile = device.profile,
       .detail = device.lease_name.empty() ? "the whole host" : detail});
}

Result<> advance(const Listing& listing, const Inventory& inventory, DrainProgress& progress) {
  const Device& device = listing.device;
  DeviceSnapshot snapshot = TRY(inventory.reconcile(device));
  if (!snapshot.drained) return fail(device.lease_name + " has been resumed");
  if (listing.unusable.empty() && is_hand_over_due(device, snapshot)) {
    TRY(start_hand_over(device, snapshot, inventory));
  }
  progress.devices.push_back(device.lease_name);
  const std::string name = device.lease_name + ": ";
  if (snapshot.state == DeviceState::kLeased) {
    progress.waiting.push_back(name + "in use by sandbox " + snapshot.holder);
    for (const auto& id : std::views::split(snapshot.holder, ','))
      progress.holders.emplace_back(id.begin(), id.end());
  } else if (snapshot.state != DeviceState::kQuarantined) {
    if (!snapshot.lock) progress.waiting.push_back(name + describe_activity(snapshot));
  } else if (snapshot.lock) {
    progress.remarks.push_back(name + "quarantined, as " + snapshot.record.reason);
  } else {
    progress.waiting.push_back(name + "quarantined, and a process is still using it");
  }
  return {};
}

}  // namespace

Result<> begin_drain(const std::string& spec, const Inventory& inventory) {
  const Ledger& ledger = inventory.ledger();
  const auto listings = spec.empty() ? std::vector<Listing>() : TRY(meant_by(spec, inventory));
  const UniqueFd ledger_lock = TRY(ledger.lock_all());
  if (spec.empty() && TRY(ledger.marks().drain_host())) note("drain", ledger);
  for (const Listing& listing : listings) {
    if (TRY(ledger.marks().drain(listing.device))) note("drain", ledger, listing.device);
  }
  return {};
}

Result<DrainProgress> advance_drain(const std::string& spec, const Inventory& inventory,
                                    std::span<const std::string> also) {
  const auto listings = TRY(spec.empty() ? inventory.list(also) : meant_by(spec, inventory));
  const UniqueFd ledger_lock = TRY(inventory.ledger().lock_all());
  if (spec.empty() && !inventory.ledger().marks().is_host_drained()) {
    return fail("this host has been resumed");
  }
  DrainProgress progress;
  for (const Listing& listing : listings) {
    if (::geteuid() == 0 || !listing.device.model.empty())
      TRY(advance(listing, inventory, progress));
  }
  return progress;
}

Result<bool> resume(const std::string& spec, const Inventory& inventory) {
  const Ledger& ledger = inventory.ledger();
  const auto listings = spec.empty() ? std::vector<Listing>() : TRY(meant_by(spec, inventory));
  const UniqueFd ledger_lock = TRY(ledger.lock_all());
  if (!spec.empty() && ledger.marks().is_host_drained()) {
    return fail("the whole host is drained; `devgate resume` with no device undoes that");
  }
  bool changed = spec.empty() && TRY(ledger.marks().resume_all());
  if (changed) note("resume", ledger);
  for (const Listing& listing : listings) {
    if (!TRY(ledger.marks().resume(listing.device))) continue;
    note("resume", ledger, listing.device);
    changed = true;
  }
  return changed;
}

Result<std::vector<std::string>> quarantine(const std::string& spec, const std::string& reason,
                                            const Inventory& inventory) {
  const Ledger& ledger = inventory.ledger();
  const std::string cause = "an operator took it out" + (reason.empty() ? "" : ": " + reason);
  const std::vector<Listing> listings = TRY(meant_by(spec, inventory));
  const UniqueFd ledger_lock = TRY(ledger.lock_all());
  std::vector<std::string> names;
  for (const auto& [device, unusable] : listings) {
    TRY(ledger.marks().ask_for_quarantine(device, cause));
    note("quarantine", ledger, device, cause);
    TRY(ledger.reconcile(device));  // records the quarantine if the device is idle
    names.push_back(device.lease_name);
  }
  return names;
}

}  // namespace devgate
