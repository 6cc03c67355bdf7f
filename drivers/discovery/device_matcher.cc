#include "drivers/discovery/device_matcher.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "drivers/api/node_path.h"

namespace devgate::drivers {
namespace {

namespace fs = std::filesystem;

bool lists(std::span<const std::string> list, const std::string& item) {
  return std::ranges::find(list, item) != list.end();
}

fs::path on_bus(const std::string& address) { return fs::path("bus/pci/devices") / address; }

// Returns the value of {n} for which one of the profile's nodes has this `path`.
std::optional<std::string> number_in(const policy::Profile& profile, const std::string& path) {
  for (const policy::Node& node : profile.nodes) {
    const size_t at = std::min(node.path.find(kNumber), path.size());
    std::string digits = path.substr(at, path.find_first_not_of("0123456789", at) - at);
    if (path_of(node, digits, kIommuGroup) == path) return digits;
  }
  return std::nullopt;
}

// Whether the policy allows this ID, either in its own list or by keeping the profile's list.
bool names_id(const policy::Policy& policy, const std::string& id) {
  const std::vector<std::string>& of_profile = policy.profile.match.pci_ids;
  if (!policy.lease.pci_ids) return lists(of_profile, id);
  return lists(*policy.lease.pci_ids, id) && (of_profile.empty() || lists(of_profile, id));
}

}  // namespace

bool is_known_version(const policy::Profile& profile, const std::string& version) {
  return std::ranges::any_of(profile.match.versions, [&](std::string_view pattern) {
    return pattern.ends_with(".*") ? version.starts_with(pattern.substr(0, pattern.size() - 1))
                                   : version == pattern;
  });
}

Result<> check_version(const policy::Policy& policy, const std::string& version) {
  const std::vector<std::string>& known = policy.profile.match.versions;
  const std::string given = version.empty() ? "unknown" : version;
  if (known.empty() || is_known_version(policy.profile, given) ||
      lists(policy.lease.accept_driver_versions, given)) {
    return {};
  }
  return fail(fmt::format(
      "its driver's version is {0}, and the profile knows only {1}; to use it anyway, set "
      "{2}.lease.accept_driver_versions = [\"{0}\"]",
      given, fmt::join(known, ", "), policy.profile.name));
}

Result<const policy::Policy*> policy_of_branch(const policy::Catalog& catalog,
                                               const policy::Policy& base,
                                               const std::string& version) {
  if (!base.profile.match.is_base_of_branches()) return &base;
  const std::string& kind = base.profile.name;
  const std::string name = kind + "-" + version.substr(0, version.find('.'));
  if (const policy::Policy* policy = catalog.find(name)) return policy;
  return fail(fmt::format(
      "its driver's version is {0}, and no profile describes that branch; make one from the "
      "driver's "
      "source with `devgate-{1}-table SOURCE --output /etc/devgate/profiles/{2}.profile.toml`",
      version, kind, name));
}

// Returns the node number, if the function is bound to the driver that the profile describes.
std::optional<std::string> DeviceMatcher::number_if_driven(const policy::Profile& profile,
                                                           const PciFunction& function) const {
  if (!profile.match.driver.empty()) {
    return profile.match.driver == function.driver ? std::optional("") : std::nullopt;
  }
  if (profile.match.pci_ids.empty()) return std::nullopt;
  const fs::path members = fs::path("class") / profile.match.device_class;
  // A function can have several class devices, such as a GPU's card0 and renderD128.
  for (const std::string& name : sysfs_.list(members)) {
    if (sysfs_.resolve(members / name / "device") != function.dir) continue;
    if (auto number = number_in(profile, sysfs_.node_path(members / name))) return number;
  }
  return std::nullopt;
}

// Picks the last profile that lists the function's ID, so that an operator's profile wins over a
// shipped one. If none lists it, this picks the last profile that lists no IDs.
std::optional<DeviceMatcher::Claim> DeviceMatcher::find_claim(const PciFunction& function) const {
  std::optional<Claim> best;
  for (const policy::Policy& policy : catalog_.policies()) {
    const std::vector<std::string>& ids = policy.profile.match.pci_ids;
    const bool id_is_listed = best && !best->policy->profile.match.pci_ids.empty();
    if (ids.empty() ? id_is_listed : !lists(ids, function.id)) continue;
    if (policy.profile.match.by_branch && !policy.profile.match.is_base_of_branches()) continue;
    if (auto number = number_if_driven(policy.profile, function)) {
      best = Claim{&policy, std::move(*number)};
    }
  }
  return best;
}

tl::unexpected<Error> DeviceMatcher::unclaimed(const PciFunction& function, Device& device) const {
  for (const policy::Policy& policy : catalog_.policies()) {
    const policy::Match& match = policy.profile.match;
    if (!lists(match.pci_ids, function.id)) continue;
    device.profile = policy.profile.name;
    return fail(
        fmt::format("{} is bound to it, and {} needs {}",
                    function.driver.empty() ? "no driver" : function.driver, policy.profile.name,
                    match.driver.empty() ? "a node of class " + match.device_class : match.driver));
  }
  return fail(fmt::format("no profile describes {} with driver '{}'", function.id,
                          function.driver.empty() ? "none" : function.driver));
}

// An IOMMU cannot tell the members of a group apart, so they are granted together or not at all.
Result<std::vector<std::string>> DeviceMatcher::group_siblings(const PciFunction& function,
                                                               const policy::Policy& policy) const {
  std::vector<std::string> siblings;
  if (std::ranges::none_of(policy.profile.nodes,
                           [](const policy::Node& node) { return uses(node, kIommuGroup); })) {
    return siblings;
  }
  const fs::path group = fs::path("kernel/iommu_groups") / function.iommu_group;
  if (function.iommu_group.empty()) return fail("no IOMMU confines its DMA");
  if (sysfs_.line(group / "name") == "vfio-noiommu") {
    return fail("VFIO is in no-IOMMU mode, so nothing confines its DMA");
  }
  for (const std::string& address : sysfs_.list(group / "devices")) {
    const fs::path link = group / "devices" / address;
    const bool bridge = sysfs_.line(link / "class").value_or("").starts_with("0x0604");
    if (address == function.address || bridge) continue;
    const std::string id = TRY(sysfs_.read_function(link)).id;
    if (!names_id(policy, id)) {
      return fail(
          fmt::format("IOMMU group {} also holds {}, and {} is outside the policy's PCI IDs",
                      function.iommu_group, address, id));
    }
    siblings.push_back(address);
  }
  return siblings;
}

std::vector<std::string> DeviceMatcher::slot_siblings(const PciFunction& function,
                                                      const policy::Profile& profile) const {
  std::vector<std::string> siblings;
  if (!profile.match.multifunction) return siblings;
  for (char number = '0'; number < '8'; ++number) {
    std::string address = function.address;
    address.back() = number;
    if (!sysfs_.has(on_bus(address))) continue;
    // An unreadable function counts as a sibling, so that the whole device fails later.
    const auto other = sysfs_.read_function(on_bus(address));
    if (!other || other->id == function.id) siblings.push_back(address);
  }
  return siblings;
}

// Returns all the functions that cannot be isolated from `first`, sorted by address.
Result<std::vector<PciFunction>> DeviceMatcher::whole_device(const PciFunction& first,
                                                             const policy::Policy& policy) const {
  std::vector<PciFunction> functions{first};
  for (size_t next = 0; next < functions.size(); ++next) {
    std::vector<std::string> siblings = TRY(group_siblings(functions[next], policy));
    std::ranges::copy(slot_siblings(functions[next], policy.profile), std::back_inserter(siblings));
    for (const std::string& address : siblings) {
      if (std::ranges::count(functions, address, &PciFunction::address) > 0) continue;
      functions.push_back(TRY(sysfs_.read_function(on_bus(address))));
    }
  }
  std::ranges::sort(functions, {}, &PciFunction::address);
  return functions;
}

Result<> DeviceMatcher::add_nodes(const Claim& claim, const PciFunction* function,
                                  Device& device) const {
  const policy::Profile& profile = claim.policy->profile;
  Function& added = device.functions.emplace_back();
  const PciFunction none;
  const PciFunction& pci = function == nullptr ? none : *function;
  added.address = pci.address;
  for (const policy::Node& node : profile.nodes) {
    const std::string path = path_of(node, claim.number, pci.iommu_group);
    added.nodes.push_back(path);
    if (std::ranges::count(device.nodes, path, &DeviceNode::path) > 0) continue;

    auto entry = TRY(sysfs_.find_node(path));
    if (!entry) return fail("the kernel has no node " + path);
    entry->node.descriptor = node.descriptor;
    device.nodes.push_back(entry->node);
    if (entry->device_class == profile.match.device_class &&
        !profile.match.version_attribute.empty()) {
      device.driver_version =
          sysfs_.line(entry->dir / profile.match.version_attribute).value_or("");
    }
  }
  return {};
}

// A driver that is part of the kernel has the kernel's version.
std::string DeviceMatcher::module_version(const PciFunction& function) const {
  if (function.driver.empty()) return "";
  if (auto own = sysfs_.line(function.dir / "driver/module/version")) return std::move(*own);
  return "linux-" + sysfs_.line("/proc/sys/kernel/osrelease").value_or("");
}

Result<> DeviceMatcher::describe_function(const std::string& address, Device& device) const {
  const PciFunction named = TRY(sysfs_.read_function(on_bus(address)));
  device.pci_id = named.id;
  device.driver = named.driver;
  device.iommu_group = named.iommu_group;
  device.numa_node = named.numa_node;
  const auto claim = find_claim(named);
  if (!claim) return unclaimed(named, device);
  device.driver_version = module_version(named);
  // A device of an unknown branch is still described, so that it can be named by its node.
  const auto of_branch = policy_of_branch(catalog_, *claim->policy, device.driver_version);
  const policy::Policy& policy = *of_branch.value_or(claim->policy);
  device.profile = policy.profile.name;
  if (policy.lease.pci_ids && !names_id(policy, named.id)) {
    return fail(named.id + " is outside the policy's PCI IDs");
  }

  const std::vector<PciFunction> functions = TRY(whole_device(named, policy));
  device.name = device.pci_address = functions[0].address;
  for (const PciFunction& function : functions) {
    const auto own_claim = find_claim(function);
    if (!own_claim || own_claim->policy != claim->policy) {
      return fail(fmt::format("it cannot be isolated from {}, which is not bound as a {}",
                              function.address, policy.profile.name));
    }
    if (policy.lease.require_iommu &&
        !sysfs_.line(function.dir / "iommu_group/type").value_or("").starts_with("DMA")) {
      return fail("its policy requires an IOMMU that translates its DMA, and there is none");
    }
    if (sysfs_.has(function.dir / "virtfn0")) {
      return fail("it has virtual functions enabled, and controls them; lease one of those");
    }
    if (!probe_finds_nodes(policy.profile)) TRY(add_nodes(*own_claim, &function, device));
    device.anchors.push_back(function.dir / "driver");
  }
  device.instance = sysfs_.identity(device.anchors);
  TRY(probe(policy.profile, &sysfs_, device));
  TRY(of_branch);
  TRY(check_fit(policy, device));
  return check_version(policy, device.driver_version);
}

Listing DeviceMatcher::match_function(const std::string& address) const {
  Listing listing;
  listing.device.name = listing.device.pci_address = address;
  const Result<> described = describe_function(address, listing.device);
  if (!described) listing.unusable = described.error().message;
  listing.device.lease_name = listing.device.name;
  return listing;
}

// The last matching profile wins, as it does for a PCI function.
std::optional<Listing> DeviceMatcher::match_node(const ClassDevice& entry) const {
  for (const policy::Policy& policy : std::views::reverse(catalog_.policies())) {
    const policy::Profile& profile = policy.profile;
    const auto number = number_in(profile, entry.node.path);
    if (profile.match.device_class != entry.device_class || !number) continue;
    if (!profile.match.pci_ids.empty()) {
      const auto function = sysfs_.resolve(entry.dir / "device");
      if (!function) continue;
      Listing listing = match_function(function->filename());
      if (listing.device.pci_id.empty() || !listing.device.profile.empty()) return listing;
      continue;
    }
    if (!std::ranges::all_of(profile.match.attributes, [&](const auto& attribute) {
          return sysfs_.line(entry.dir / attribute.first) == attribute.second;
        })) {
      continue;
    }
    Listing listing;
    Device& device = listing.device;
    device.name = device.lease_name = entry.node.path;
    if (profile.match.is_kind()) device.driver = profile.match.module;
    device.driver_version =
        sysfs_.line(fs::path("module") / profile.match.module / "version").value_or("");
    device.profile = profile.name;
    device.anchors.push_back(entry.dir);
    device.instance = sysfs_.identity(device.anchors);
    const Result<> described = add_nodes({&policy, *number}, nullptr, device).and_then([&] {
      return check_version(policy, device.driver_version);
    });
    if (!described) listing.unusable = described.error().message;
    return listing;
  }
  return std::nullopt;
}

}  // namespace devgate::drivers
