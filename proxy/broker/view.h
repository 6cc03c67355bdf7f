// Builds what a sandbox is shown of /dev, /sys, /proc and /run/devgate.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "drivers/sysfs/view.h"
#include "proxy/ipc/sandbox_dir.h"

namespace devgate::broker {

// `open_to_peer` is for a peer who uses only the API, through the sockets in the view.
Result<std::vector<ipc::PlaceholderNode>> build_view(const ipc::SandboxDir& dir,
                                                     const ipc::SandboxRecord& sandbox,
                                                     drivers::View view, bool open_to_peer);

// Writes the report of the policies in force, one for each profile, for the sandbox to read.
Result<> show_policies(const ipc::SandboxDir& dir, std::string_view as_text,
                       std::string_view as_json);

// Lets a user pass through the state directory and the sandbox's, to the world-accessible files.
Result<> allow_traversal(const ipc::SandboxDir& dir, uid_t peer_uid);

// Shows the modules as loaded, even those that are built into the kernel or are only models.
SysResult<> show_modules(const ipc::SandboxDir& dir, const std::set<std::string>& modules);

}  // namespace devgate::broker
