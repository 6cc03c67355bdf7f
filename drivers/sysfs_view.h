// Builds up the part of /sys that a device's sandbox is shown.
#pragma once

#include <filesystem>
#include <span>
#include <string>

#include "drivers/sysfs.h"
#include "policy/profile.h"

namespace devgate {

void show_file(const std::filesystem::path& path, const std::string& text, Device& device);
void show_link(const std::filesystem::path& path, const std::filesystem::path& target,
               Device& device);

// These add the entries by which a program finds a class device, a PCI function and so on.
void show_class_device(const ClassDevice& entry, Device& device);
void show_pci_function(const std::filesystem::path& folder, Device& device);
void show_iommu_group(const std::filesystem::path& folder, const std::string& group,
                      Device& device);
void show_child(const std::filesystem::path& parent, const std::filesystem::path& folder,
                const std::string& device_class, Device& device);

void show_fixed(const std::filesystem::path& folder, const SysfsView& view, Device& device);

// Copies the named files from the host, and skips those that do not exist.
void copy_files(const Sysfs& host, const std::filesystem::path& folder,
                std::span<const std::string> names, Device& device);
void copy_folder(const Sysfs& host, const std::filesystem::path& folder, const SysfsView& view,
                 Device& device);
void copy_pci_function(const Sysfs& host, const std::filesystem::path& folder,
                       const SysfsView& view, Device& device);

// Copies the `node_files` of a device that is on no PCI bus. Reading one may reach the hardware
// while another sandbox uses it, so call this only with the lease held.
void copy_leased_files(const Sysfs& host, const SysfsView& view, Device& device);

// Copies the files of the function's IOMMU group and of its driver's module.
void copy_surroundings(const Sysfs& host, const PciFunction& function, const Profile& profile,
                       Device& device);

}  // namespace devgate
