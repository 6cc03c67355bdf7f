// The devices that one broker knows: the host's hardware as it is now, and the models it offers.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "drivers/discovery.h"
#include "proxy/lease/ledger.h"

namespace devgate {

struct Offer {
  std::vector<std::string> devices;           // if any are listed, no others may be leased
  std::map<std::string, ModelFaults> faults;  // by model or lease name
  std::vector<std::string> kubelet_devices;   // if any are listed, pods get these, and only pods do
};

// The part of an inventory that a mapped tenant has.
struct Scope {
  std::string tenant;
  std::vector<std::string> devices;  // specs
  Sources host_sources;              // for hand-overs, which no tenant's policy bears on
  bool discreet = false;             // whoever asks is to learn nothing of other tenants
  std::set<std::string> sandboxes;   // the tenant's
};

class Inventory {
 public:
  // With each policy's guard rules checked too.
  static Result<std::shared_ptr<const Catalog>> compile(const Sources& sources);
  // `catalog`, if given, is what that made of `sources`.
  static Result<Inventory> make(Sources sources, Offer offer, Ledger ledger,
                                std::shared_ptr<const Catalog> catalog = nullptr);

  void confine_to(Scope scope) { scope_ = std::move(scope); }

  const Sources& sources() const { return sources_; }
  const Sources& hand_over_sources() const { return scope_ ? scope_->host_sources : sources_; }
  const Catalog& catalog() const { return *catalog_; }
  const Ledger& ledger() const { return ledger_; }
  const Policy& policy_of(const Device& device) const;

  // Fails if one of the offered devices is not there.
  Result<> check() const;

  // What `spec` could mean. A device that is not on offer comes as unusable, and one
  // that is out of scope does not come.
  Result<std::vector<Listing>> look_up(const std::string& spec) const;

  // A kind also finds chips of its ID that another profile has claimed. This tells those apart.
  bool is_meant_by(const std::string& spec, const Device& device) const {
    const Policy* kind = catalog_->find(spec);
    return kind == nullptr || is_of_kind(device, kind->profile);
  }

  // All PCI devices and models, and those others that are offered or named in `also`.
  Result<std::vector<Listing>> list(std::span<const std::string> also = {}) const;

  // If its profile says "linked", the devices that may be able to reach this one, and itself.
  Result<std::vector<Listing>> linked_with(const Device& device) const;

  // The lease names of the offer's `kubelet_devices`.
  std::set<std::string> kept_for_pods() const;
  // Whether kubelet is to be told of it. `kept` is from the above.
  bool is_advertised(const Listing& listing, const std::set<std::string>& kept) const;

  // Calls Ledger::reconcile with what the device's profile says of its hand-over.
  Result<DeviceSnapshot> reconcile(const Device& device) const;

  // To make messages from: a copy with no lock, and without what the scope withholds.
  DeviceSnapshot as_shown(const DeviceSnapshot& snapshot) const;

 private:
  Inventory(Sources sources, std::shared_ptr<const Catalog> catalog, Offer offer, Ledger ledger)
      : sources_(std::move(sources)),
        catalog_(std::move(catalog)),
        offer_(std::move(offer)),
        ledger_(std::move(ledger)) {}

  Listing describe(const Model& model, const std::string& lease_name) const;
  Result<std::vector<Listing>> look_up_on_host(const std::string& spec) const;
  void keep_in_scope(std::vector<Listing>& listings) const;
  std::vector<Listing> offered_models() const;
  void mark_not_offered(std::vector<Listing>& hardware) const;

  Sources sources_;
  std::shared_ptr<const Catalog> catalog_;
  Offer offer_;
  Ledger ledger_;
  std::optional<Scope> scope_;
};

// Whether anything has to be done, or checked, between two of its leases.
inline bool has_hand_over(const Profile& profile) {
  return !profile.hand_over.steps.empty() || !profile.regions.empty();
}

}  // namespace devgate
