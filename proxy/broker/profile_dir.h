// Classifies the entries of a profile directory that are neither profiles nor policies.
#pragma once

#include <filesystem>
#include <string>

#include "policy/base/result.h"

namespace devgate::broker {

// Whether this is an editor's lock or macOS metadata, whose name ends like that of a real file.
bool is_companion_file(const std::string& name);

// Says why an entry is not read. Fails if it may have been meant as a profile or a policy, since
// the host would then run without those rules.
Result<std::string> explain_unread(const std::filesystem::path& entry);

// Whether nothing is at `path`. A dangling link, at `path` or above it, counts as present.
bool is_absent(const std::filesystem::path& path);

}  // namespace devgate::broker
