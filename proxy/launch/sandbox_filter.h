#pragma once

#include <span>
#include <string>

#include "policy/base/result.h"
#include "policy/profile/profile.h"

namespace devgate::launch {

// Builds the BPF program that a sandbox runs under. It routes as few calls as it can to the worker.
// Enforcement comes from the sandbox having no device, and the filter denies the calls that could
// undo that.
SysResult<std::string> sandbox_filter(std::span<const policy::Profile* const> granted);

}  // namespace devgate::launch
