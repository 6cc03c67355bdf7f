// How a sandbox is ended from outside.
#pragma once

#include <chrono>

#include "proxy/broker/folder.h"

namespace devgate {

// A sandbox that takes longer has a driver that is slow to close. The hand-over then waits for as
// long as the policy says.
inline constexpr std::chrono::seconds kEndingTime{60};

// Gives false if in doubt. Call it under the lock on all sandboxes.
bool has_ended(const SandboxFolder& folder);

// Returns once the sandbox has gone, or `limit` has passed.
Result<> ask_to_end(const SandboxFolder& folder, std::chrono::milliseconds limit);

}  // namespace devgate
