// Reads profiles and policies from disk.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "policy/rules/catalog.h"

namespace devgate::broker {

Result<Source> read_source(const std::string& path);

std::optional<Source> shipped_policy(const std::string& name);

// Reads the file `name` in the directory or, if there is none, the shipped policy of that name.
Result<Source> read_policy_source(const std::string& name, const std::string& dir = "");

using Warn = std::function<void(const std::string&)>;
void warn_on_stderr(const std::string& warning);

// Adds the directory's *.profile.toml and *.policy.toml files. Any other entry causes a warning, or
// an error if it may have been meant as such a file.
Result<> add_dir(const std::string& dir, policy::Sources& sources,
                 const Warn& warn = &warn_on_stderr);

policy::Sources combine(policy::Sources base, const policy::Sources& more);

// The built-in sources, and those in /etc/devgate/profiles.
Result<policy::Sources> standard_sources(const Warn& warn = &warn_on_stderr);

}  // namespace devgate::broker
