// Copies a granted device's part of the host's /sys, /proc/driver and /dev into a view.
#pragma once

#include "drivers/sysfs/sysfs.h"
#include "drivers/sysfs/view.h"
#include "policy/profile/profile.h"

namespace devgate::drivers {

// Reading an attribute may reach the hardware, so make one of these only with the lease held.
struct LeasedHardware {
  LeasedHardware(const Sysfs& host, const Device& device, const policy::Profile& profile,
                 bool is_shared);

  struct Node {
    std::filesystem::path dir;
    bool is_own = false;  // or else all of the driver's devices have it
  };

  std::vector<std::filesystem::path> functions;
  std::vector<Node> nodes;
  std::vector<std::string> node_paths;
  policy::Match match;
  policy::SysfsView lists;
  bool shared = false;  // other sandboxes may be using it
};

// Whether an attribute is listed but never read, whatever the profile.
bool is_withheld(const std::filesystem::path& file, const Sysfs::Entry& entry, bool is_pci_config);

// Copies what any user of the host could read of the device, and names no other device. Call it
// with no capability, since some attributes tell more to a reader that has one.
void mirror(const Sysfs& host, const LeasedHardware& device, View& view);

// Adds what the profile's [sysfs] table lists, whoever may read it.
void show_listed(const Sysfs& host, const LeasedHardware& device, View& view);

}  // namespace devgate::drivers
