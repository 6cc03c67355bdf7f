#include "drivers/discovery/discovery.h"

#include <fmt/core.h>
#include <strings.h>

#include <algorithm>
#include <cctype>
#include <set>

#include "drivers/discovery/device_matcher.h"
#include "policy/base/spelling.h"

namespace devgate::drivers {
namespace {

namespace fs = std::filesystem;

Result<Listing> by_address(const std::string& address, const DeviceMatcher& matcher) {
  if (!matcher.sysfs().has(fs::path("bus/pci/devices") / address)) {
    return fail(address + ": there is no such PCI device");
  }
  return matcher.match_function(address);
}

// Lists the devices that are on no PCI bus, and that a profile recognises by their attributes.
std::vector<Listing> list_others(const DeviceMatcher& matcher, const policy::Catalog& catalog) {
  std::set<std::string> classes;
  for (const policy::Policy& policy : catalog.policies()) {
    if (!policy.profile.match.attributes.empty()) classes.insert(policy.profile.match.device_class);
  }
  std::vector<Listing> listings;
  for (const std::string& device_class : classes) {
    for (std::string& name : matcher.sysfs().list(fs::path("class") / device_class)) {
      std::ranges::replace(name, '!', '/');
      const std::string path = "/dev/" + name;
      const auto found = matcher.sysfs().find_node(path);
      const std::optional<ClassDevice> entry = found.value_or(std::nullopt);
      const Listing unknown{{.name = path, .lease_name = path},
                            found
                                ? "no profile describes a " + device_class + " with its attributes"
                                : found.error().message};
      listings.push_back(entry ? matcher.match_node(*entry).value_or(unknown) : unknown);
    }
  }
  return listings;
}

Result<std::vector<Listing>> list_functions(const DeviceMatcher& matcher) {
  std::vector<Listing> listings;
  for (const std::string& address : TRY(matcher.sysfs().pci_addresses())) {
    Listing listing = matcher.match_function(address);
    const bool foreign = listing.device.profile.empty() && !listing.device.pci_id.empty();
    // A device with several functions is listed once, at its first function.
    if (!foreign && listing.device.name == address) listings.push_back(std::move(listing));
  }
  return listings;
}

Result<Listing> by_node(const std::string& path, const DeviceMatcher& matcher,
                        const policy::Catalog& catalog) {
  const auto entry = TRY(matcher.sysfs().find_node(path));
  if (!entry) {
    // Some drivers list their nodes in no class.
    for (Listing& listing : TRY(list_functions(matcher))) {
      const policy::Policy* policy = catalog.find(listing.device.profile);
      if (policy == nullptr ||
          std::ranges::count(policy->profile.nodes, path, &policy::Node::path) > 0)
        continue;
      if (std::ranges::count(listing.device.nodes, path, &DeviceNode::path) > 0)
        return std::move(listing);
    }
    return fail(path + ": the kernel has no such device");
  }
  if (auto listing = matcher.match_node(*entry)) return std::move(*listing);

  // An IOMMU group's node stands for its device, if a family claims that.
  const fs::path members = "kernel/iommu_groups" / fs::path(path).filename() / "devices";
  for (const std::string& address : matcher.sysfs().list(members)) {
    Listing listing = matcher.match_function(address);
    const policy::Policy* policy = catalog.find(listing.device.profile);
    if (policy == nullptr || policy->profile.match.pci_ids.empty()) continue;
    if (!listing.unusable.empty() ||
        std::ranges::count(listing.device.nodes, path, &DeviceNode::path) > 0) {
      return listing;
    }
  }
  return fail(path + ": no profile describes this device (name a PCI device by address)");
}

Result<std::vector<Listing>> by_kind(const policy::Profile& profile, const DeviceMatcher& matcher,
                                     const policy::Catalog& catalog) {
  if (!profile.match.is_kind()) {
    return fail(profile.name + ": name the device itself, by node or PCI address");
  }
  std::vector<Listing> listings;
  if (profile.match.pci_ids.empty()) {
    listings =
        profile.match.by_branch ? TRY(list_functions(matcher)) : list_others(matcher, catalog);
    std::erase_if(listings,
                  [&](const Listing& listing) { return !is_of_kind(listing.device, profile); });
    return listings;
  }
  for (Listing& listing : TRY(list_functions(matcher))) {
    const Device& device = listing.device;
    // A device whose ID cannot be read may still be of this kind.
    if (!device.pci_id.empty() && std::ranges::count(profile.match.pci_ids, device.pci_id) == 0) {
      continue;
    }
    if (listing.unusable.empty() && device.profile != profile.name) {
      listing.unusable =
          fmt::format("it is bound to driver {}, so its kind is {}", device.driver, device.profile);
    }
    listings.push_back(std::move(listing));
  }
  return listings;
}

Result<std::vector<Listing>> by_uuid(std::string_view spec, const DeviceMatcher& matcher,
                                     const policy::Catalog& catalog) {
  for (Listing& listing : list_functions(matcher).value_or(std::vector<Listing>())) {
    if (!spec.empty() && ::strcasecmp(listing.device.uuid.c_str(), std::string(spec).c_str()) == 0)
      return std::vector{std::move(listing)};
  }
  std::string names;
  for (const policy::Policy& policy : catalog.policies()) {
    const policy::Match& match = policy.profile.match;
    if (match.by_branch ? match.is_base_of_branches() : match.is_kind())
      names += ", " + policy.profile.name;
  }
  for (const Model& model : built_in_models()) names += fmt::format(", {}", model.name);
  return fail(
      fmt::format("unknown device '{}' (known: a node, a PCI address, a UUID{})", spec, names));
}

}  // namespace

Result<std::vector<Listing>> list_hardware(const policy::Catalog& catalog, const fs::path& sysfs) {
  const DeviceMatcher matcher(catalog, sysfs);
  std::vector<Listing> listings = TRY(list_functions(matcher));
  std::ranges::move(list_others(matcher, catalog), std::back_inserter(listings));
  return listings;
}

Result<std::vector<Listing>> look_up(std::string_view spec, const policy::Catalog& catalog,
                                     const fs::path& sysfs) {
  const DeviceMatcher matcher(catalog, sysfs);
  if (const policy::Policy* policy = catalog.find(spec))
    return by_kind(policy->profile, matcher, catalog);
  const auto address = parse_pci_address(spec);
  if (!address && !spec.starts_with('/')) return by_uuid(spec, matcher, catalog);
  Listing listing =
      TRY(address ? by_address(*address, matcher) : by_node(std::string(spec), matcher, catalog));
  return std::vector{std::move(listing)};
}

bool has_gone(const Device& device, const fs::path& sysfs) {
  return !device.anchors.empty() && Sysfs(sysfs).identity(device.anchors) != device.instance;
}

}  // namespace devgate::drivers
