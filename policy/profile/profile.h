// A profile describes a driver's interface. A policy says what a tenant may do with it.
#pragma once

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "policy/base/access.h"
#include "policy/base/extent.h"
#include "policy/profile/hand_over.h"
#include "policy/profile/ioctl.h"

namespace devgate::policy {

// How a device of this profile is recognised. A profile with no class and no driver matches none.
struct Match {
  std::string device_class;
  std::string driver;
  std::vector<std::string> pci_ids;  // "vvvv:dddd", lower case
  std::vector<std::string>
      versions;  // the driver versions described; any if empty. "2.6.*" is a prefix
  std::string module;
  std::string version_attribute;  // a node attribute; if empty, the module's version is used
  std::map<std::string, std::string> attributes;  // the node must have these
  bool multifunction = false;                     // the functions of one slot are one chip
  bool by_branch = false;  // each branch of the driver has a profile NAME-BRANCH that extends this

  // Whether the profile's devices can be told from others of their class or driver.
  bool is_kind() const { return !pci_ids.empty() || !attributes.empty() || by_branch; }
  // Whether this profile leaves its ioctls to the NAME-BRANCH profiles that extend it.
  bool is_base_of_branches() const { return by_branch && versions.empty(); }
};

struct Node {
  std::string name;
  std::string path;  // may hold {n} or {iommu_group}
  size_t descriptor = 0;
  bool any_open_mode = false;     // static programs also open it read-only or write-only
  bool private_mappings = false;  // programs reserve addresses with private mappings of it
};

// Who shares a set of DMA mappings.
enum class DmaScope : uint8_t { kNone, kDescriptor, kDevice };

struct DescriptorKind {
  std::string name;
  int unknown_ioctl = ENOTTY;
  bool single_owner = false;
  bool exclusive_open = false;  // an open with O_EXCL and any other open wait for each other
  int ignored_flags = 0;        // the flags of open that the driver is not given
  std::string link;             // what /proc/PID/fd shows, if an ioctl returned the descriptor
  bool polled = false;          // the driver's poll clears the event that it reports
  bool guard_pages = false;     // each buffer that the driver gets ends at a page that faults
  DmaScope dma_scope = DmaScope::kNone;
  std::map<int, uint32_t> statuses;  // for refusals, by their errno
  // The bits of a request by which the driver chooses a handler. A driver that ignores some bits
  // takes the argument's size from the request.
  uint32_t request_mask = ~uint32_t{0};
  std::unordered_map<uint32_t, size_t> ioctl_by_request;     // by masked request
  std::unordered_map<uint32_t, size_t> selector_by_request;  // indexes into Profile::selectors

  // Returns how many bytes of `ioctl`'s fixed part a caller supplies when it sends `request`.
  uint64_t size_given(const Ioctl& ioctl, uint32_t request) const {
    if (request_mask == ~uint32_t{0} && ioctl.element_size == 0) return ioctl.size;
    return std::min<uint64_t>(ioctl.size, (request >> 16) & 0x3fff);
  }
};

struct Region {
  enum class Io : uint8_t { kMmap, kPread, kStream, kGuard, kLent };
  std::string name;
  size_t on = 0;
  Extent offsets;         // as the driver numbers them
  uint64_t shown_at = 0;  // the offset that the sandbox is told; the driver's works too
  Access access;          // the most that the driver itself grants
  Io io = Io::kMmap;      // how the worker reaches it for a checked access

  bool holds(uint64_t offset) const {
    return offsets.contains(offset) || offset - shown_at < offsets.length();
  }
};

struct SysfsView {
  std::vector<std::string> files;            // copied when the sandbox starts
  std::vector<std::string> node_files;       // copied from a PCI device's nodes
  std::vector<std::string> placeholders;     // shown empty
  std::vector<std::string> classes;          // a PCI device's other device classes to show
  std::vector<std::string> group_files;      // copied from the device's IOMMU group
  std::vector<std::string> module_files;     // copied from the driver's module
  std::map<std::string, std::string> fixed;  // node attributes shown with these fixed values
  bool live = false;                         // shows the device's own directory, read-only
  bool lsmod = false;                        // programs look for the module in lsmod's output
};

// The parts of the host's driver installation that a container is given.
struct HostFiles {
  std::map<std::string, std::string> libraries;  // the host's name, by the name in the container
  std::vector<std::string> programs;
  std::vector<std::string> dirs;  // the directories to search
};

struct Profile {
  std::string name;
  std::string summary;
  std::vector<std::string> lineage;  // the profiles it extends, base first, then itself
  Match match;
  std::vector<Node> nodes;
  std::vector<DescriptorKind> descriptors;
  std::vector<Region> regions;
  std::vector<Ioctl> ioctls;
  std::vector<Ioctl> selectors;     // the requests that have cases
  std::vector<std::string> absent;  // ioctls of other branches, which rules may name
  SysfsView sysfs;
  HostFiles host_files;
  HandOver hand_over;
  bool executor = false;             // each client gets its own executor process
  std::string guard;                 // the name of the guard; empty if there is none
  std::vector<size_t> guard_ioctls;  // the guard makes these itself, whatever the policy allows
  std::vector<std::string> quotas;   // the quotas that the guard enforces

  // For a request that has cases, the result describes only the fixed part. Pass it to `find_case`.
  const Ioctl* find_ioctl(size_t kind, uint32_t request) const {
    const DescriptorKind& traits = descriptors[kind];
    const uint32_t key = request & traits.request_mask;
    if (const auto found = traits.ioctl_by_request.find(key);
        found != traits.ioctl_by_request.end())
      return &ioctls[found->second];
    const auto found = traits.selector_by_request.find(key);
    return found == traits.selector_by_request.end() ? nullptr : &selectors[found->second];
  }

  // The region that read and write reach whatever the file's position is, or null.
  const Region* find_stream(size_t kind) const {
    const auto found = std::ranges::find_if(regions, [&](const Region& region) {
      return region.on == kind && region.io == Region::Io::kStream;
    });
    return found == regions.end() ? nullptr : &*found;
  }

  // Returns `ioctl` itself if it has no cases, and null if `argument` selects none.
  const Ioctl* find_case(const Ioctl& ioctl, std::span<const std::byte> argument) const {
    if (!ioctl.select) return &ioctl;
    const auto found = ioctl.cases.find(ioctl.select->load(argument));
    return found == ioctl.cases.end() ? nullptr : &ioctls[found->second];
  }
};

}  // namespace devgate::policy
