#include "proxy/broker/lease/inventory.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

namespace devgate::lease {
namespace {

constexpr std::string_view kNotOffered = "not among the devices that the daemon offers";
constexpr std::string_view kWithheld = "(withheld)";

const drivers::Model* model_named_by(std::string_view spec) {
  return drivers::find_model(spec.substr(0, spec.find('#')));
}

Result<> check_profile_of(const drivers::Model* model, const policy::Catalog& catalog) {
  if (model == nullptr || catalog.find(model->profile) != nullptr) return {};
  return fail(fmt::format("{}: its profile is missing", model->name));
}

const std::string& lease_name_of(const drivers::Listing& listing) {
  return listing.device.lease_name;
}

}  // namespace

Result<std::shared_ptr<const policy::Catalog>> Inventory::compile(const policy::Sources& sources) {
  std::shared_ptr<const policy::Catalog> catalog = TRY(policy::Catalog::load_lazily(sources));
  for (const policy::Policy& policy : catalog->policies()) TRY(drivers::check_rules(policy));
  return catalog;
}

Result<Inventory> Inventory::make(policy::Sources sources, Offer offer, Ledger ledger,
                                  std::shared_ptr<const policy::Catalog> catalog) {
  if (!catalog) catalog = TRY(compile(sources));
  for (const std::string& spec : offer.devices)
    TRY(check_profile_of(drivers::find_model(spec), *catalog));
  return Inventory(std::move(sources), std::move(catalog), std::move(offer), std::move(ledger));
}

const policy::Policy& Inventory::policy_of(const drivers::Device& device) const {
  return *catalog_->find(device.profile);
}

Result<> Inventory::check() const {
  for (const std::string& spec : offer_.devices) {
    if (drivers::find_model(spec) == nullptr) TRY(drivers::look_up(spec, *catalog_));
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

drivers::Listing Inventory::describe(const drivers::Model& model,
                                     const std::string& lease_name) const {
  drivers::ModelFaults faults;
  for (const std::string& name : {std::string(model.name), lease_name}) {
    if (offer_.faults.contains(name)) faults = offer_.faults.at(name);
  }
  const policy::Policy& policy = *catalog_->find(model.profile);
  drivers::Device device = drivers::describe_model(model, policy.profile, {}, lease_name, faults);
  const Result<> fits = drivers::check_fit(policy, device);
  return {std::move(device), fits ? "" : fits.error().message};
}

std::vector<drivers::Listing> Inventory::offered_models() const {
  std::vector<drivers::Listing> listings;
  std::map<std::string, int> counts;
  for (const std::string& spec : offer_.devices) {
    if (const drivers::Model* model = drivers::find_model(spec)) {
      listings.push_back(describe(*model, fmt::format("{}#{}", spec, counts[spec]++)));
    }
  }
  return listings;
}

void Inventory::mark_not_offered(std::vector<drivers::Listing>& hardware) const {
  if (offer_.devices.empty()) return;
  std::set<std::string> offered;
  for (const std::string& spec : offer_.devices) {
    const auto found = drivers::look_up(spec, *catalog_).value_or(std::vector<drivers::Listing>());
    for (const drivers::Listing& listing : found) {
      // A kind also finds chips of its ID that another profile has claimed.
      if (listing.unusable.empty()) offered.insert(listing.device.lease_name);
    }
  }
  for (drivers::Listing& listing : hardware) {
    if (listing.unusable.empty() && !offered.contains(listing.device.lease_name)) {
      listing.unusable = kNotOffered;
    }
  }
}

Result<std::vector<drivers::Listing>> Inventory::look_up_on_host(const std::string& spec) const {
  const drivers::Model* model = model_named_by(spec);
  if (model == nullptr) {
    std::vector<drivers::Listing> hardware = TRY(drivers::look_up(spec, *catalog_));
    if (::geteuid() != 0)
      return fail(spec +
                  ": only root can grant hardware; use sudo or devgated, or name a model, which "
                  "needs no root");
    mark_not_offered(hardware);
    return hardware;
  }
  TRY(check_profile_of(model, *catalog_));
  if (offer_.devices.empty() && spec == model->name) return std::vector{describe(*model, "")};
  std::vector<drivers::Listing> models = offered_models();
  std::erase_if(models, [&](const drivers::Listing& listing) {
    return listing.device.model != spec && listing.device.lease_name != spec;
  });
  if (models.empty()) return fail(fmt::format("{}: {}", spec, kNotOffered));
  return models;
}

void Inventory::keep_in_scope(std::vector<drivers::Listing>& listings) const {
  if (!scope_) return;
  std::vector<drivers::Listing> own;
  for (const std::string& spec : scope_->devices) {
    std::ranges::move(look_up_on_host(spec).value_or(std::vector<drivers::Listing>()),
                      std::back_inserter(own));
  }
  std::erase_if(listings, [&](const drivers::Listing& listing) {
    return std::ranges::none_of(own, [&](const drivers::Listing& mine) {
      // A kind also finds, as unusable, chips of its ID that another profile has claimed.
      return lease_name_of(mine) == lease_name_of(listing) &&
             mine.device.model == listing.device.model &&
             (mine.unusable.empty() || !listing.unusable.empty());
    });
  });
}

Result<std::vector<drivers::Listing>> Inventory::look_up(const std::string& spec) const {
  if (!scope_ || std::ranges::count(scope_->devices, spec) > 0) return look_up_on_host(spec);
  // The message does not reveal whether the host has such a device.
  std::vector<drivers::Listing> listings =
      look_up_on_host(spec).value_or(std::vector<drivers::Listing>());
  keep_in_scope(listings);
  if (!listings.empty()) return listings;
  return fail(fmt::format(
      "{}: not among the devices of tenant {} ({})", spec, scope_->tenant,
      scope_->devices.empty() ? "none" : fmt::to_string(fmt::join(scope_->devices, ", "))));
}

Result<std::vector<drivers::Listing>> Inventory::list(std::span<const std::string> also) const {
  std::vector<drivers::Listing> listings = TRY(drivers::list_hardware(*catalog_));
  const auto in_scope = scope_ ? scope_->devices : std::vector<std::string>();
  for (const auto specs :
       {std::span(offer_.devices), std::span(offer_.kubelet_devices), std::span(in_scope), also}) {
    for (const std::string& spec : specs) {
      if (!spec.starts_with('/')) continue;
      for (drivers::Listing& listing :
           drivers::look_up(spec, *catalog_).value_or(std::vector<drivers::Listing>())) {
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

Result<std::vector<drivers::Listing>> Inventory::linked_with(const drivers::Device& device) const {
  std::vector<drivers::Listing> linked =
      device.model.empty() ? TRY(drivers::list_hardware(*catalog_)) : offered_models();
  const policy::LeaseSettings& settings = policy_of(device).lease;
  std::erase_if(linked, [&](const drivers::Listing& listing) {
    const drivers::Device& other = listing.device;
    // The PCI ID is compared too, so a chip counts even if it has another driver or is unreadable.
    const bool alike =
        other.profile == device.profile ||
        (!other.pci_address.empty() && (other.pci_id == device.pci_id || other.pci_id.empty()));
    return !alike || !settings.may_link(device.lease_name, other.lease_name);
  });
  if (device.model.empty()) mark_not_offered(linked);  // so that no lease wipes the host's own
  return linked;
}

std::set<std::string> Inventory::kept_for_pods() const {
  std::set<std::string> names;
  for (const std::string& spec : offer_.kubelet_devices) {
    for (const drivers::Listing& listing :
         look_up_on_host(spec).value_or(std::vector<drivers::Listing>())) {
      if (is_meant_by(spec, listing.device)) names.insert(lease_name_of(listing));
    }
  }
  return names;
}

bool Inventory::is_advertised(const drivers::Listing& listing,
                              const std::set<std::string>& kept) const {
  const drivers::Device& device = listing.device;
  const policy::Policy* policy = catalog_->find(device.profile);
  if (policy == nullptr || listing.unusable == kNotOffered) return false;
  if (!offer_.kubelet_devices.empty()) return kept.contains(device.lease_name);
  // Any other device, such as a network card on a generic driver, is granted only by its name.
  return !device.model.empty() || policy->profile.match.is_kind();
}

Result<DeviceSnapshot> Inventory::reconcile(const drivers::Device& device) const {
  const policy::Policy* policy = catalog_->find(device.profile);
  return ledger_.reconcile(device, policy == nullptr || has_hand_over(policy->profile));
}

DeviceSnapshot Inventory::as_shown(const DeviceSnapshot& snapshot) const {
  DeviceSnapshot shown{snapshot.state, snapshot.record,  snapshot.holder,
                       snapshot.step,  snapshot.elapsed, {},
                       snapshot.seats, snapshot.drained};
  if (!scope_ || !scope_->hide_other_tenants) return shown;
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

}  // namespace devgate::lease
