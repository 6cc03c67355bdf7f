// A worker's cgroups: the granted devices alone, and a memory limit.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "drivers/device.h"
#include "policy/result.h"

namespace devgate {

// The file to join each by. Empty where no cgroup hierarchy can be written to.
std::vector<std::string> plan_cgroups(const std::string& sandbox);

Result<> make_cgroups(std::span<const std::string> cgroups, std::span<const Device> devices,
                      uint64_t memory_limit);

// False while one still holds a process.
bool remove_cgroups(std::span<const std::string> cgroups);

}  // namespace devgate
