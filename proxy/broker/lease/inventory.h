// The devices that one broker knows: the host's hardware as it is now, and the models it offers.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "drivers/discovery/discovery.h"
#include "proxy/broker/lease/ledger.h"

namespace devgate::lease {

struct Offer {
  std::vector<std::string> devices;                    // if any are listed, no others may be leased
  std::map<std::string, drivers::ModelFaults> faults;  // by model or lease name
  std::vector<std::string> kubelet_devices;  // if any are listed, pods get these, and only pods do
};

// The part of an inventory that a mapped tenant can see and lease.
struct Scope {
  std::string tenant;
  std::vector<std::string> devices;  // specs
  policy::Sources host_sources;      // for hand-overs, which no tenant's policy bears on
  bool hide_other_tenants = false;   // hide everything about other tenants
  std::set<std::string> sandboxes;   // the tenant's
};

class Inventory {
 public:
  // Compiles the sources, and checks each policy's guard rules too.
  static Result<std::shared_ptr<const policy::Catalog>> compile(const policy::Sources& sources);
  // `catalog`, if given, is the result of `compile(sources)`.
  static Result<Inventory> make(policy::Sources sources, Offer offer, Ledger ledger,
                                std::shared_ptr<const policy::Catalog> catalog = nullptr);

  void confine_to(Scope scope) { scope_ = std::move(scope); }

  const policy::Sources& sources() const { return sources_; }
  const policy::Sources& hand_over_sources() const {
    return scope_ ? scope_->host_sources : sources_;
  }
  const policy::Catalog& catalog() const { return *catalog_; }
  const Ledger& ledger() const { return ledger_; }
  const policy::Policy& policy_of(const drivers::Device& device) const;

  // Fails if one of the offered devices is not there.
  Result<> check() const;

  // The devices that `spec` could mean. One that is not on offer is marked unusable, and one that
  // is out of scope is left out.
  Result<std::vector<drivers::Listing>> look_up(const std::string& spec) const;

  // Looking up a kind also finds chips of its PCI ID that another profile has claimed. This gives
  // false for those.
  bool is_meant_by(const std::string& spec, const drivers::Device& device) const {
    const policy::Policy* kind = catalog_->find(spec);
    return kind == nullptr || drivers::is_of_kind(device, kind->profile);
  }

  // Lists all PCI devices and models, and any other device that is offered or named in `also`.
  Result<std::vector<drivers::Listing>> list(std::span<const std::string> also = {}) const;

  // For a device whose profile says "linked": itself, and the devices that may be able to reach it.
  Result<std::vector<drivers::Listing>> linked_with(const drivers::Device& device) const;

  // The lease names of the offer's `kubelet_devices`.
  std::set<std::string> kept_for_pods() const;
  // Whether the device is advertised to kubelet. `kept` is the result of `kept_for_pods`.
  bool is_advertised(const drivers::Listing& listing, const std::set<std::string>& kept) const;

  // Calls Ledger::reconcile with what the device's profile says of its hand-over.
  Result<DeviceSnapshot> reconcile(const drivers::Device& device) const;

  // To make messages from: a copy with no lock, and without what the scope withholds.
  DeviceSnapshot as_shown(const DeviceSnapshot& snapshot) const;

 private:
  Inventory(policy::Sources sources, std::shared_ptr<const policy::Catalog> catalog, Offer offer,
            Ledger ledger)
      : sources_(std::move(sources)),
        catalog_(std::move(catalog)),
        offer_(std::move(offer)),
        ledger_(std::move(ledger)) {}

  drivers::Listing describe(const drivers::Model& model, const std::string& lease_name) const;
  Result<std::vector<drivers::Listing>> look_up_on_host(const std::string& spec) const;
  void keep_in_scope(std::vector<drivers::Listing>& listings) const;
  std::vector<drivers::Listing> offered_models() const;
  void mark_not_offered(std::vector<drivers::Listing>& hardware) const;

  policy::Sources sources_;
  std::shared_ptr<const policy::Catalog> catalog_;
  Offer offer_;
  Ledger ledger_;
  std::optional<Scope> scope_;
};

// Whether anything has to be done, or checked, between two leases of such a device.
inline bool has_hand_over(const policy::Profile& profile) {
  return !profile.hand_over.steps.empty() || !profile.regions.empty();
}

}  // namespace devgate::lease
