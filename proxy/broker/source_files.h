// Profiles and policies from disk.
#pragma once

#include <optional>
#include <string>

#include "policy/catalog.h"

namespace devgate {

Result<Source> read_source(const std::string& path);

std::optional<Source> shipped_policy(const std::string& name);

// The file `name` in `folder`; or, if there is none, the shipped policy of that name.
Result<Source> read_policy_source(const std::string& name, const std::string& folder = "");

// Adds the folder's *.profile.toml and *.policy.toml files.
Result<> add_folder(const std::string& folder, Sources& sources);

Sources combine(Sources base, const Sources& more);

// The built-in ones, and those in /etc/devgate/profiles.
Result<Sources> standard_sources();

}  // namespace devgate
