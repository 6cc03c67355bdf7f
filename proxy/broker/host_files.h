// The parts of a driver's installation that a container needs, since they must match the driver.
#pragma once

#include <filesystem>
#include <map>

#include "drivers/api/device.h"
#include "policy/profile/profile.h"
#include "proxy/ipc/sandbox_dir.h"

namespace devgate::broker {

// Gives the host's files by their names in a container: "PROGRAM" or "lib/LIBRARY". It searches
// this process's PATH and LD_LIBRARY_PATH, then the profile's directories, and skips missing files.
std::map<std::string, std::filesystem::path> find_host_files(const policy::Profile& profile,
                                                             const drivers::Device& device);

Result<> link_host_files(const ipc::SandboxDir& dir, const policy::Profile& profile,
                         const drivers::Device& device);

}  // namespace devgate::broker
