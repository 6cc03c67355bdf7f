// Adds to what a device's sandbox is shown. These entries replace those copied from the host.
#pragma once

#include <filesystem>
#include <string>

#include "drivers/sysfs/sysfs.h"

namespace devgate::drivers {

void show_file(const std::filesystem::path& path, const std::string& text, Device& device);
void show_link(const std::filesystem::path& path, const std::filesystem::path& target,
               Device& device);

// These add the entries by which a program finds a device. One with a node gets that in /dev too,
// where it cannot be opened unless it is granted.
void show_class_device(const ClassDevice& entry, Device& device);
void show_child(const std::filesystem::path& parent, const std::filesystem::path& dir,
                const std::string& device_class, Device& device);

}  // namespace devgate::drivers
