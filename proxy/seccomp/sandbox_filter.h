#pragma once

#include <span>
#include <string>

#include "policy/profile.h"
#include "policy/result.h"

namespace devgate {

// The program that a sandbox runs under. It only routes calls to the worker, and as few as it can;
// enforcement comes from the sandbox having no device. It also denies what could undo that.
SysResult<std::string> sandbox_filter(std::span<const Profile* const> granted);

}  // namespace devgate
