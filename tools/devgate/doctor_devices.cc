// Checks the IOMMU, VFIO, and the hardware that the profiles describe. Models need none of them.
#include <fmt/core.h>

#include <set>

#include "drivers/discovery/discovery.h"
#include "drivers/sysfs/sysfs.h"
#include "proxy/broker/host_files.h"
#include "proxy/os/files.h"
#include "tools/devgate/doctor_checks.h"

namespace devgate::cli::doctor {
namespace {

Finding check_iommu(const drivers::Sysfs& sysfs) {
  if (!sysfs.list("class/iommu").empty()) return ok("iommu", "it is on");
  return warning("iommu", "there is no IOMMU, so nothing confines a PCI device's DMA",
                 "turn on VT-d or AMD-Vi in the firmware; on Intel, boot with intel_iommu=on");
}

Finding check_vfio(const drivers::Sysfs& sysfs) {
  if (sysfs.line("module/vfio/parameters/enable_unsafe_noiommu_mode") == "Y") {
    return warning("vfio", "no-IOMMU mode is on, and devgate refuses devices that use it",
                   "load vfio without enable_unsafe_noiommu_mode");
  }
  if (sysfs.line("module/vfio_iommu_type1/parameters/allow_unsafe_interrupts") == "Y") {
    return warning("vfio", "unsafe interrupts are allowed, so a device may be able to forge them",
                   "turn on interrupt remapping, and load vfio_iommu_type1 without "
                   "allow_unsafe_interrupts");
  }
  if (sysfs.has("bus/pci/drivers/vfio-pci")) return ok("vfio", "vfio-pci is loaded");
  return warning("vfio", "vfio-pci is not loaded; only devices on VFIO need it",
                 "run `modprobe vfio-pci`, and name it in /etc/modules-load.d");
}

// Whoever can open a real node can bypass the gate.
std::optional<Finding> check_node(const Machine& machine, const std::filesystem::path& node) {
  if (node == "/dev/vfio/vfio") return {};  // open to all by design: it is useless without a group
  const auto status = os::status_at(AT_FDCWD, machine.root / node.relative_path());
  if (!status) return {};
  // With an ACL, such as logind gives the console's user, the group's bits are the ACL's mask.
  const bool shared = (status->st_mode & (S_IRGRP | S_IWGRP | S_IROTH | S_IWOTH)) != 0;
  if (status->st_uid == 0 && !shared) return {};
  return warning(
      "nodes",
      fmt::format("users other than root may be able to open {} (owner {}, group {}, mode {:04o}), "
                  "which bypasses the gate",
                  node.native(), status->st_uid, status->st_gid, status->st_mode & ALLPERMS),
      fmt::format("run `chown root {0} && chmod 600 {0}`, and keep that with a udev "
                  "rule that sets OWNER=\"root\", MODE=\"0600\"",
                  node.native()));
}

// Any one library shows that the driver's installation has been found.
Finding check_host_files(const policy::Profile& profile, const drivers::Device& device) {
  const auto files = broker::find_host_files(profile, device);
  const auto library = files.lower_bound("lib/");
  if (library != files.end() && library->first.starts_with("lib/")) {
    return ok("driver-files", fmt::format("containers get {} files of the {} driver, such as {}",
                                          files.size(), device.driver, library->second.native()));
  }
  return warning("driver-files",
                 fmt::format("containers would lack the libraries of the {} driver", device.driver),
                 "install them, or add their directory to devgated's LD_LIBRARY_PATH");
}

}  // namespace

Findings check_devices(const Machine& machine, const policy::Catalog& catalog) {
  const drivers::Sysfs sysfs(machine.root / "sys");
  Findings findings{check_iommu(sysfs), check_vfio(sysfs)};
  const auto hardware = drivers::list_hardware(catalog, machine.root / "sys");
  if (!hardware) {
    findings.push_back(warning("devices", hardware.error().message, "mount sysfs at /sys"));
    return findings;
  }

  std::set<std::string> nodes;
  std::set<std::string> profiles;
  size_t usable = 0;
  for (const auto& [device, unusable] : *hardware) {
    for (const drivers::DeviceNode& node : device.nodes) nodes.insert(node.path);
    if (unusable.empty()) {
      ++usable;
      if (const policy::Profile& profile = catalog.find(device.profile)->profile;
          profiles.insert(profile.name).second && !profile.host_files.libraries.empty())
        findings.push_back(check_host_files(profile, device));
      continue;
    }
    findings.push_back(warning("devices", device.name + ": " + unusable,
                               "bind the driver that its profile names, behind an IOMMU; "
                               "troubleshooting.md in the manual has the remedy for each cause"));
  }
  if (usable == hardware->size()) {
    findings.push_back(ok("devices", fmt::format("{} found, and none is unusable", usable)));
  }

  const size_t before = findings.size();
  for (const std::string& node : nodes) {
    if (auto finding = check_node(machine, node)) findings.push_back(std::move(*finding));
  }
  if (findings.size() == before)
    findings.push_back(ok("nodes", "only root can open the device nodes"));
  return findings;
}

}  // namespace devgate::cli::doctor
