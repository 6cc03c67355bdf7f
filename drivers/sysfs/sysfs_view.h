// Builds up the part of /sys that a device's sandbox is shown.
#pragma once

#include <filesystem>
#include <span>
#include <string>

#include "drivers/sysfs/sysfs.h"
#include "policy/profile/profile.h"

namespace devgate::drivers {

void show_file(const std::filesystem::path& path, const std::string& text, Device& device);
void show_link(const std::filesystem::path& path, const std::filesystem::path& target,
               Device& device);

// These add the entries by which a program finds a class device, a PCI function and so on.
void show_class_device(const ClassDevice& entry, Device& device);
void show_pci_function(const std::filesystem::path& dir, Device& device);
void show_iommu_group(const std::filesystem::path& dir, const std::string& group, Device& device);
void show_child(const std::filesystem::path& parent, const std::filesystem::path& dir,
                const std::string& device_class, Device& device);

void show_fixed(const std::filesystem::path& dir, const policy::SysfsView& view, Device& device);

// Copies the named files from the host, and skips those that do not exist.
void copy_files(const Sysfs& host, const std::filesystem::path& dir,
                std::span<const std::string> names, Device& device);
void copy_dir(const Sysfs& host, const std::filesystem::path& dir, const policy::SysfsView& view,
              Device& device);
void copy_pci_function(const Sysfs& host, const std::filesystem::path& dir,
                       const policy::SysfsView& view, Device& device);

// Copies the `node_files` of a device that is on no PCI bus. Reading one may reach the hardware
// while another sandbox uses it, so call this only with the lease held.
void copy_leased_files(const Sysfs& host, const policy::SysfsView& view, Device& device);

// Copies the files of the function's IOMMU group and of its driver's module.
void copy_group_and_module_files(const Sysfs& host, const PciFunction& function,
                                 const policy::Profile& profile, Device& device);

}  // namespace devgate::drivers
