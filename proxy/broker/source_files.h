// Profiles and policies from disk.
#pragma once

#include <string>

#include "policy/catalog.h"

namespace devgate {

Result<Source> read_source(const std::string& path);

// Adds the folder's *.profile.toml and *.policy.toml files.
Result<> add_folder(const std::string& folder, Sources& sources);

// The built-in ones, and those in /etc/devgate/profiles.
Result<Sources> standard_sources();

}  // namespace devgate
