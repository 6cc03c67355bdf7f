#include "proxy/broker/lease/maintenance.h"

#include <unistd.h>

#include <ranges>

#include "proxy/broker/lease/blocker.h"
#include "proxy/broker/lease/reconcile.h"
#include "proxy/broker/lease/start_hand_over.h"

namespace devgate::lease {
namespace {

// Unusable devices are included, since a device may have no driver during maintenance.
Result<std::vector<drivers::Listing>> meant_by(const std::string& spec,
                                               const Inventory& inventory) {
  std::vector<drivers::Listing> listings = TRY(inventory.look_up(spec));
  std::erase_if(listings, [&](const drivers::Listing& one) {
    return !inventory.is_meant_by(spec, one.device);
  });
  if (listings.empty()) return fail(spec + ": none on this host; `devgate devices` has the names");
  if (listings[0].device.lease_name.empty())
    return fail(spec + ": each sandbox gets a new model, unless the daemon lists it in `devices`");
  return listings;
}

void note(const std::string& kind, const Ledger& ledger, const drivers::Device& device = {},
          const std::string& detail = "") {
  events::EventLog{ledger.audit_dir(), ledger.state_dir()}.add(
      {.kind = kind,
       .user = ::geteuid(),
       .device = device.lease_name,
       .profile = device.profile,
       .detail = device.lease_name.empty() ? "the whole host" : detail});
}

Result<> advance_drain(const drivers::Listing& listing, const Inventory& inventory,
                       DrainProgress& progress) {
  const drivers::Device& device = listing.device;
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
  const auto listings =
      spec.empty() ? std::vector<drivers::Listing>() : TRY(meant_by(spec, inventory));
  const os::UniqueFd ledger_lock = TRY(ledger.lock_all());
  if (spec.empty() && TRY(ledger.admin_flags().drain_host())) note("drain", ledger);
  for (const drivers::Listing& listing : listings) {
    if (TRY(ledger.admin_flags().drain(listing.device))) note("drain", ledger, listing.device);
  }
  return {};
}

Result<DrainProgress> advance_drain(const std::string& spec, const Inventory& inventory,
                                    std::span<const std::string> also) {
  const auto listings = TRY(spec.empty() ? inventory.list(also) : meant_by(spec, inventory));
  const os::UniqueFd ledger_lock = TRY(inventory.ledger().lock_all());
  if (spec.empty() && !inventory.ledger().admin_flags().is_host_drained()) {
    return fail("this host has been resumed");
  }
  DrainProgress progress;
  for (const drivers::Listing& listing : listings) {
    if (::geteuid() == 0 || !listing.device.model.empty())
      TRY(advance_drain(listing, inventory, progress));
  }
  return progress;
}

Result<bool> resume(const std::string& spec, const Inventory& inventory) {
  const Ledger& ledger = inventory.ledger();
  const auto listings =
      spec.empty() ? std::vector<drivers::Listing>() : TRY(meant_by(spec, inventory));
  const os::UniqueFd ledger_lock = TRY(ledger.lock_all());
  if (!spec.empty() && ledger.admin_flags().is_host_drained()) {
    return fail("the whole host is drained; `devgate resume` with no device undoes that");
  }
  bool changed = spec.empty() && TRY(ledger.admin_flags().resume_all());
  if (changed) note("resume", ledger);
  for (const drivers::Listing& listing : listings) {
    if (!TRY(ledger.admin_flags().resume(listing.device))) continue;
    note("resume", ledger, listing.device);
    changed = true;
  }
  return changed;
}

Result<std::vector<std::string>> quarantine(const std::string& spec, const std::string& reason,
                                            const Inventory& inventory) {
  const Ledger& ledger = inventory.ledger();
  const std::string cause = "an operator took it out" + (reason.empty() ? "" : ": " + reason);
  const std::vector<drivers::Listing> listings = TRY(meant_by(spec, inventory));
  const os::UniqueFd ledger_lock = TRY(ledger.lock_all());
  std::vector<std::string> names;
  for (const auto& [device, unusable] : listings) {
    TRY(ledger.admin_flags().request_quarantine(device, cause));
    note("quarantine", ledger, device, cause);
    TRY(ledger.reconcile(device));  // records the quarantine if the device is idle
    names.push_back(device.lease_name);
  }
  return names;
}

}  // namespace devgate::lease
