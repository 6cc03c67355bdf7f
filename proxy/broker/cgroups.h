// A worker's cgroups: the granted devices alone, and a memory limit. Under systemd they are in the
// tree that is delegated to devgate-sandboxes.service, which outlasts the daemon.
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

// For an escort or a hand-over: moves this process to that tree, if there is one.
void join_helpers_cgroup();

// False while one still holds a process.
bool remove_cgroups(std::span<const std::string> cgroups);

}  // namespace devgate
