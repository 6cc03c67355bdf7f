// What a driver's interface is. What a tenant may do with it is the policy's business.
#pragma once

#include <cerrno>
#include <cstdint>
#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "policy/access.h"
#include "policy/extent.h"
#include "policy/hand_over.h"
#include "policy/ioctl.h"

namespace devgate {

// How a device of this profile is recognised. With neither class nor driver, none ever is.
struct Match {
  std::string device_class;
  std::string driver;
  std::vector<std::string> pci_ids;  // "vvvv:dddd", lower case
  std::vector<std::string>
      versions;  // of the driver, that the profile describes; any if empty. "2.6.*" is a prefix
  std::string module;
  std::string version_attribute;  // of the node; without it, the module's version counts
  std::map<std::string, std::string> attributes;  // that the node must have
  bool multifunction = false;                     // the functions of one slot are one chip
  bool by_branch = false;  // each branch of the driver has a profile NAME-BRANCH that extends this

  // Whether its devices can be told from others of their class or driver.
  bool is_kind() const { return !pci_ids.empty() || !attributes.empty() || by_branch; }
  // Whether it leaves the ioctls to those profiles.
  bool is_base_of_branches() const { return by_branch && versions.empty(); }
};

struct Node {
  std::string name;
  std::string path;  // may hold {n} or {iommu_group}
  size_t descriptor = 0;
  bool any_open_mode = false;     // programs also open it read-only or write-only
  bool private_mappings = false;  // programs reserve addresses with private mappings of it
};

// Who shares a set of DMA mappings.
enum class DmaScope : uint8_t { kNone, kDescriptor, kDevice };

struct DescriptorKind {
  std::string name;
  int unknown_ioctl = ENOTTY;
  bool single_owner = false;
  bool polled = false;       // programs wait for the driver's events with poll
  bool guard_pages = false;  // each buffer that the driver gets ends at a page that faults
  DmaScope dma_scope = DmaScope::kNone;
  std::map<int, uint32_t> statuses;  // for refusals, by their errno
  // The bits by which the driver chooses a handler. If they are not all, it takes the argument's
  // size from the request.
  uint32_t request_mask = ~uint32_t{0};
  std::unordered_map<uint32_t, size_t> ioctl_by_request;     // by those bits
  std::unordered_map<uint32_t, size_t> selector_by_request;  // indexes into Profile::selectors

  // How much of `ioctl`'s fixed part a caller that sends `request` has.
  uint64_t size_given(const Ioctl& ioctl, uint32_t request) const {
    if (request_mask == ~uint32_t{0} && ioctl.element_size == 0) return ioctl.size;
    return std::min<uint64_t>(ioctl.size, (request >> 16) & 0x3fff);
  }
};

struct Region {
  enum class Io : uint8_t { kMmap, kPread, kGuard, kLent };
  std::string name;
  size_t on = 0;
  Extent offsets;         // the driver's
  uint64_t shown_at = 0;  // the offset that the sandbox is told; the driver's works too
  Access access;          // the most that the driver itself grants
  Io io = Io::kMmap;      // how the worker reaches it for a checked access
};

struct SysfsView {
  std::vector<std::string> files;            // copied when the sandbox starts
  std::vector<std::string> node_files;       // the same, from a PCI device's nodes
  std::vector<std::string> placeholders;     // shown empty
  std::vector<std::string> classes;          // of a PCI device's other class devices, to show
  std::vector<std::string> group_files;      // of its IOMMU group
  std::vector<std::string> module_files;     // of its driver's module
  std::map<std::string, std::string> fixed;  // attributes of its node, shown so whatever they are
  bool live = false;                         // the device's own folder, read-only
  bool lsmod = false;                        // programs look for its module in what lsmod prints
};

// What a container is given of the driver's installation on the host.
struct HostFiles {
  std::map<std::string, std::string> libraries;  // the host's name, by the name in the container
  std::vector<std::string> programs;
  std::vector<std::string> folders;  // where to look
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
  bool executor = false;             // each client's calls are made by a process of their own
  std::string guard;                 // the name of its checks in C++, if it has any
  std::vector<size_t> guard_ioctls;  // that the guard makes itself, whatever the policy allows
  std::vector<std::string> quotas;   // that its guard keeps

  // For a request that has cases, this describes only the fixed part: pass it to `find_case`.
  const Ioctl* find_ioctl(size_t kind, uint32_t request) const {
    const DescriptorKind& traits = descriptors[kind];
    const uint32_t key = request & traits.request_mask;
    if (const auto found = traits.ioctl_by_request.find(key);
        found != traits.ioctl_by_request.end())
      return &ioctls[found->second];
    const auto found = traits.selector_by_request.find(key);
    return found == traits.selector_by_request.end() ? nullptr : &selectors[found->second];
  }

  // Gives `ioctl` itself if it has no cases, and null if `argument` selects none.
  const Ioctl* find_case(const Ioctl& ioctl, std::span<const std::byte> argument) const {
    if (!ioctl.select) return &ioctl;
    const auto found = ioctl.cases.find(ioctl.select->load(argument));
    return found == ioctl.cases.end() ? nullptr : &ioctls[found->second];
  }
};

}  // namespace devgate
