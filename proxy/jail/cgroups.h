// A worker's cgroups allow only the granted devices, and limit its memory. Under systemd they are
// in the tree that is delegated to devgate-sandboxes.service, which outlasts the daemon.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "drivers/api/device.h"
#include "policy/base/result.h"

namespace devgate::jail {

// Gives the file by which a process joins each cgroup. Empty if no hierarchy is writable.
std::vector<std::string> plan_cgroups(const std::string& sandbox);

Result<> make_cgroups(std::span<const std::string> cgroups,
                      std::span<const drivers::Device> devices, uint64_t memory_limit);

// Moves a supervisor or a hand-over process into the delegated tree, if there is one.
void join_helpers_cgroup();

// Gives false while one of the cgroups still holds a process.
bool remove_cgroups(std::span<const std::string> cgroups);

}  // namespace devgate::jail
