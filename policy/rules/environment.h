// Variables that tell a vendor's runtime what it was granted.
#pragma once

#include <map>
#include <span>
#include <string>

namespace devgate::policy {

struct Policy;

using Environment = std::map<std::string, std::string>;

// The key under which a policy keeps the variables that hold for any number of devices.
inline constexpr size_t kAnyCount = 0;
inline constexpr size_t kMaxDevices = 64;  // in one sandbox

// `granted` has one policy for each device. A variable on which two policies disagree is left out.
Environment environment_for(std::span<const Policy* const> granted);

}  // namespace devgate::policy
