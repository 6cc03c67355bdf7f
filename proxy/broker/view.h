// Builds what a sandbox is shown of /dev, /sys, /proc and /run/devgate.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "proxy/broker/folder.h"

namespace devgate {

// `open_to_peer` is for a peer who uses only the API, through the sockets in the view.
Result<std::vector<StandInNode>> build_view(const SandboxFolder& folder,
                                            const SandboxRecord& sandbox, bool open_to_caller);

// Writes the report of the policies in force, one for each profile, for the sandbox to read.
Result<> show_policies(const SandboxFolder& folder, std::string_view as_text,
                       std::string_view as_json);

// Lets a user pass through the state directory and the sandbox's, to the world-accessible files.
Result<> let_in(const SandboxFolder& folder, uid_t caller);

// Shows the modules as loaded, even those that are built into the kernel or are only models.
SysResult<> show_modules(const SandboxFolder& folder, const std::set<std::string>& modules);

}  // namespace devgate
