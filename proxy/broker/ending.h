// How a sandbox is ended from outside.
#pragma once

#include <chrono>

#include "proxy/ipc/sandbox_dir.h"

namespace devgate::broker {

// A sandbox that takes longer has a driver that is slow to close. The hand-over then waits for as
// long as the policy says.
inline constexpr std::chrono::seconds kEndingTime{60};

// Gives false if in doubt. Call it under the lock on all sandboxes.
bool has_ended(const ipc::SandboxDir& dir);

// Returns once the sandbox has gone, or `limit` has passed.
Result<> ask_to_end(const ipc::SandboxDir& dir, std::chrono::milliseconds limit);

}  // namespace devgate::broker
