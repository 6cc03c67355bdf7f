// The parts of a driver's installation that a container needs, since they must match the driver.
#pragma once

#include <filesystem>
#include <map>

#include "drivers/device.h"
#include "policy/profile.h"
#include "proxy/broker/folder.h"

namespace devgate {

// Gives the host's files by their names in a container: "PROGRAM" or "lib/LIBRARY". It searches
// this process's PATH and LD_LIBRARY_PATH, then the profile's directories, and skips missing files.
std::map<std::string, std::filesystem::path> find_host_files(const Profile& profile,
                                                             const Device& device);

Result<> link_host_files(const SandboxFolder& folder, const Profile& profile, const Device& device);

}  // namespace devgate
