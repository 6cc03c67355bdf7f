#include "proxy/lease/inventory.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>
#include <set>

namespace devgate {
namespace {

constexpr std::string_view kNotOffered = "not among the devices that the daemon offers";
constexpr std::string_view kWithheld = "(withheld)";

const Model* model_named_by(std::string_view spec) {
  return find_model(spec.substr(0, spec.find('#')));
}

Result<> check_profile_of(const Model* model, const Catalog& catalog) {
  if (model == nullptr || catalog.find(model->profile) != nullptr) return {};
  return fail(fmt::format("{}: its profile is missing", model->name));
}

const std::string& lease_name_of(const Listing& listing) { return listing.device.lease_name; }

}  // namespace

Result<std::shared_ptr<const Catalog>> Inventory::compile(const Sources& sources) {
  std::shared_ptr<const Catalog> catalog = TRY(Catalog::load_lazily(sources));
  for (const Policy& policy : catalog->policies()) TRY(check_rules(policy));
  return catalog;
}

Result<Inventory> Inventory::make(Sources sources, Offer offer, Ledger ledger,
                                  std::shared_ptr<const Catalog> catalog) {
  if (!catalog) catalog = TRY(compile(sources));
  for (const std::string& spec : offer.devices) TRY(check_profile_of(find_model(spec), *catalog));
  return Inventory(std::move(sources), std::move(catalog), std::move(offer), std::move(ledger));
}

const Policy& Inventory::policy_of(const Device& device) const {
  return *catalog_->find(device.profile);
}

Result<> Inventory::check() const {
  for (const std::string& spec : offer_.devices) {
    if (find_model(spec) == nullptr) TRY(devgate::look_up(spec, *catalog_));
  }
  for (const std::string& spec : offer_.kubelet_devices) {
    for (const auto& [device, unusable] : TRY(look_up(spec))) {
      if (device.lease_name.empty())
        return fail(spec + ": a model in `kubelet_devices` must be listed in `devices` too");
    }
  }
  for (const auto& [name, faults] : offer_.faults) {
    if (model_named_by(name) == nullptr) return fail(name + ": there is no such model");
    TRY(look_up(name));
  }
  return {};
}

Listing Inventory::describe(const Model& model, const std::string& lease_name) const {
  ModelFaults faults;
  for (const std::string& name : {std::string(model.name), lease_name}) {
    if (offer_.faults.contains(name)) faults = offer_.faults.at(name);
  }
  const Policy& policy = *catalog_->find(model.profile);
  Device device = describe_model(model, policy.profile, {}, lease_name, faults);
  const Result<> fits = check_fit(policy, device);
  return {std::move(device), fits ? "" : fits.error().message};
}

std::vector<Listing> Inventory::offered_models() const {
  std::vector<Listing> listings;
  std::map<std::string, int> counts;
  for (const std::string& spec : offer_.devices) {
    if (const Model* model = find_model(spec)) {
      listings.push_back(describe(*model, fmt::format("{}#{}", spec, counts[spec]++)));
    }
  }
  return listings;
}

void Inventory::mark_not_offered(std::vector<Listing>& hardware) const {
  if (offer_.devices.empty()) return;
  std::set<std::string> offered;
  for (const std::string& spec : offer_.devices) {
    const auto found = devgate::look_up(spec, *catalog_).value_or(std::vector<Listing>());
    for (const Listing& listing : found) {
      // A kind also finds chips of its ID that another profile has claimed.
      if (listing.unusable.empty()) offered.insert(listing.device.lease_name);
    }
  }
  for (Listing& listing : hardware) {
    if (listing.unusable.empty() && !offered.contains(listing.device.lease_name)) {
      listing.unusable = kNotOffered;
    }
  }
}

Result<std::vector<Listing>> Inventory::look_up_on_host(const std::string& spec) const {
  const Model* model = model_named_by(spec);
  if (model == nullptr) {
    std::vector<Listing> hardware = TRY(devgate::look_up(spec, *catalog_));
    if (::geteuid() != 0)
      return fail(spec +
                  ": only root can grant hardware; use sudo or devgated, or name a model, which "
                  "needs no root");
    mark_not_offered(hardware);
    return hardware;
  }
  TRY(check_profile_of(model, *catalog_));
  if (offer_.devices.empty() && spec == model->name) return std::vector{describe(*model, "")};
  std::vector<Listing> models = offered_models();
  std::erase_if(models, [&](const Listing& listing) {
    return listing.device.model != spec && listing.device.lease_name != spec;
  });
  if (models.empty()) return fail(fmt::format("{}: {}", spec, kNotOffered));
  return models;
}

void Inventory::keep_in_scope(std::vector<Listing>& listings) const {
  if (!scope_) return;
  std::vector<Listing> own;
  for (const std::string& spec : scope_->devices) {
    std::ranges::move(look_up_on_host(spec).value_or(std::vector<Listing>()),
                      std::back_inserter(own));
  }
  std::erase_if(listings, [&](const Listing& listing) {
    return std::ranges::none_of(own, [&](const Listing& mine) {
      // A kind also finds, as unusable, chips of its ID that another profile has claimed.
      return lease_name_of(mine) == lease_name_of(listing) &&
             mine.device.model == listing.device.model &&
             (mine.unusable.empty() || !listing.unusable.empty());
    });
  });
}

Result<std::vector<Listing>> Inventory::look_up(const std::string& spec) const {
  if (!scope_ || std::ranges::count(scope_->devices, spec) > 0) return look_up_on_host(spec);
  // The message does not reveal whether the host has such a device.
  std::vector<Listing> listings = look_up_on_host(spec).value_or(std::vector<Listing>());
  keep_in_scope(listings);
  if (!listings.empty()) return listings;
  return fail(fmt::format(
      "{}: not among the devices of tenant {} ({})", spec, scope_->tenant,
      scope_->devices.empty() ? "none" : fmt::to_string(fmt::join(scope_->devices, ", "))));
}

Result<std::vector<Listing>> Inventory::list(std::span<const std::string> also) const {
  std::vector<Listing> listings = TRY(list_hardware(*catalog_));
  const auto in_scope = scope_ ? scope_->devices : std::vector<std::string>();
  for (const auto specs :
       {std::span(offer_.devices), std::span(offer_.kubelet_devices), std::span(in_scope), also}) {
    for (const std::string& spec : specs) {
      if (!spec.starts_with('/')) continue;
      for (Listing& listing : devgate::look_up(spec, *catalog_).value_or(std::vector<Listing>())) {
        if (std::ranges::count(listings, lease_name_of(listing), &lease_name_of) > 0) continue;
        listings.push_back(std::move(listing));
      }
    }
  }
  mark_not_offered(listings);
  std::ranges::move(offered_models(), std::back_inserter(listings));
  keep_in_scope(listings);
  return listings;
}

Result<std::vector<Listing>> Inventory::linked_with(const Device& device) const {
  std::vector<Listing> linked =
      device.model.empty() ? TRY(list_hardware(*catalog_)) : offered_models();
  const LeaseTerms& terms = policy_of(device).lease;
  std::erase_if(linked, [&](const Listing& listing) {
    const Device& other = listing.device;
    // The PCI ID is compared too, so a chip counts even if it has another driver or is unreadable.
    const bool alike =
        other.profile == device.profile ||
        (!other.pci_address.empty() && (other.pci_id == device.pci_id || other.pci_id.empty()));
    return !alike || !terms.may_link(device.lease_name, other.lease_name);
  });
  if (device.model.empty()) mark_not_offered(linked);  // so that no lease wipes the host's own
  return linked;
}

std::set<std::string> Inventory::kept_for_pods() const {
  std::set<std::string> names;
  for (const std::string& spec : offer_.kubelet_devices) {
    for (const Listing& listing : look_up_on_host(spec).value_or(std::vector<Listing>())) {
      if (is_meant_by(spec, listing.device)) names.insert(lease_name_of(listing));
    }
  }
  return names;
}

bool Inventory::is_advertised(const Listing& listing, const std::set<std::string>& kept) const {
  const Device& device = listing.device;
  const Policy* policy = catalog_->find(device.profile);
  if (policy == nullptr || listing.unusable == kNotOffered) return false;
  if (!offer_.kubelet_devices.empty()) return kept.contains(device.lease_name);
  // Any other device, such as a network card on a generic driver, is granted only by its name.
  return !device.model.empty() || policy->profile.match.is_kind();
}

Result<DeviceSnapshot> Inventory::reconcile(const Device& device) const {
  const Policy* policy = catalog_->find(device.profile);
  return ledger_.reconcile(device, policy == nullptr || has_hand_over(policy->profile));
}

DeviceSnapshot Inventory::as_shown(const DeviceSnapshot& snapshot) const {
  DeviceSnapshot shown{snapshot.state, snapshot.record,  snapshot.holder,
                       snapshot.step,  snapshot.elapsed, {},
                       snapshot.seats, snapshot.drained};
  if (!scope_ || !scope_->discreet) return shown;
  const auto shown_id = [&](const std::string& sandbox) {
    return scope_->sandboxes.contains(sandbox) ? sandbox : std::string(kWithheld);
  };
  std::vector<std::string> holders;
  for (const auto& id : std::views::split(snapshot.holder, ',')) {
    holders.push_back(shown_id({id.begin(), id.end()}));
  }
  shown.holder = fmt::to_string(fmt::join(holders, ","));
  for (Seat& seat : shown.seats) seat.record.sandbox = shown_id(seat.record.sandbox);
  if (shown.record.tenant != scope_->tenant) {
    if (!shown.record.tenant.empty()) shown.record.tenant = kWithheld;
    if (!shown.record.reason.empty()) shown.record.reason = kWithheld;
  }
  return shown;
}

}  // namespace devgate
