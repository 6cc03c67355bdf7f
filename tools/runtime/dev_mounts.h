// What a container's /dev gets from the view, besides the granted nodes. None of it covers a device
// or a mount that the container has of its own.
#pragma once

#include <string>
#include <vector>

#include "proxy/ipc/sandbox_dir.h"
#include "tools/runtime/spec.h"

namespace devgate::runtime {

// The paths of sibling nodes and udev's links, each to be bound from the view.
std::vector<std::string> ungranted_device_paths(const Json& spec, const ipc::SandboxDir& dir,
                                                const std::vector<std::string>& granted);

// The mounts of new hugetlbfs file systems.
Json huge_page_mounts(const Json& spec, const ipc::SandboxDir& dir);

}  // namespace devgate::runtime
