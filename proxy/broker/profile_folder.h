// Accounts for what a folder of profiles holds beside its profiles and policies.
#pragma once

#include <filesystem>
#include <string>

#include "policy/result.h"

namespace devgate {

// For an editor's lock or a Mac's metadata, whose name ends like that of the file beside it.
bool is_companion_file(const std::string& name);

// Says why an entry is not read. Fails if it may have been meant as a profile or a policy, since
// the host would then run without those rules.
Result<std::string> explain_unread(const std::filesystem::path& entry);

// Whether nothing is there. A link that leads nowhere is something, at `path` or above it.
bool is_absent(const std::filesystem::path& path);

}  // namespace devgate
