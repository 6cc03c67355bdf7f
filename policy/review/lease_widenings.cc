#include <fmt/core.h>

#include "policy/review/widenings.h"

namespace devgate::review {
namespace {

using Names = std::vector<std::string>;

// Returns a name that `second` has and `first` lacks, or nothing.
std::string first_added(const Names& first, const Names& second) {
  const auto added = std::ranges::find_if(
      second, [&](const std::string& name) { return std::ranges::count(first, name) == 0; });
  return added == second.end() ? "" : *added;
}

// Returns two devices that `before` treats as linked and `after` does not.
std::string unlinked_pair(const policy::LeaseSettings& before, const policy::LeaseSettings& after) {
  if (!after.linked_groups) return "";
  if (!before.linked_groups) return "devices that no group names together";
  for (const Names& group : *before.linked_groups) {
    for (const std::string& name : group) {
      if (name != group.front() && !after.may_link(group.front(), name))
        return fmt::format("{} and {}", group.front(), name);
    }
  }
  return "";
}

}  // namespace

std::vector<Widening> widenings_in_lease(const policy::Policy& before,
                                         const policy::Policy& after) {
  const policy::LeaseSettings& old = before.lease;
  const policy::LeaseSettings& now = after.lease;
  std::vector<Widening> widenings;
  const auto add_if = [&](bool widens, std::string_view key, const std::string& example) {
    if (!widens) return;
    const auto origin = after.origins.lease.find(key);
    widenings.push_back({.what = fmt::format("more leases (lease.{})", key),
                         .example = example,
                         .origin = origin == after.origins.lease.end() ? nullptr : origin->second});
  };
  const Names& known_ids = after.profile.match.pci_ids;
  const std::string id =
      first_added(old.pci_ids.value_or(known_ids), now.pci_ids.value_or(known_ids));
  const bool takes_any_id = old.pci_ids && !now.pci_ids && known_ids.empty();
  const bool took_any_id = !old.pci_ids && known_ids.empty();
  add_if(takes_any_id || (!id.empty() && !took_any_id), "pci_ids",
         id.empty() ? "a lease of a device with any PCI ID"
                    : "a lease of a device with the PCI ID " + id);
  const std::string version = first_added(old.accept_driver_versions, now.accept_driver_versions);
  add_if(!version.empty(), "accept_driver_versions",
         fmt::format("a lease of a device with driver {}, which the profile may not describe",
                     version));
  add_if(old.require_iommu && !now.require_iommu, "require_iommu",
         "a lease of a device that can reach all of the host's memory");
  add_if(now.accept_uncleared_memory && !old.accept_uncleared_memory, "accept_uncleared_memory",
         "a lease of a device that may still hold another tenant's data");
  add_if(now.may_split() && !old.may_split(), "accept_split_links",
         "leases of linked devices to different tenants");
  add_if(old.whole_groups && !now.whole_groups, "whole_groups",
         "a lease of part of a linked group");
  add_if(now.seats > old.seats, "seats",
         fmt::format("leases of one device to {} sandboxes at once", now.seats));
  const std::string pair = old.may_split() ? "" : unlinked_pair(old, now);
  add_if(!pair.empty(), "linked_groups", pair + " to different tenants");
  return widenings;
}

}  // namespace devgate::review
