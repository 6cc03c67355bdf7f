// How a sandbox is ended from outside.
#pragma once

#include <chrono>

#include "proxy/broker/folder.h"

namespace devgate {

// Past this a driver is slow to close, and its hand-over waits for as long as its policy says.
inline constexpr std::chrono::seconds kEndingTime{60};

// False if that cannot be told. Call it under the lock on all sandboxes.
bool has_ended(const SandboxFolder& folder);

// Returns once the sandbox has gone, or `limit` has passed.
Result<> ask_to_end(const SandboxFolder& folder, std::chrono::milliseconds limit);

}  // namespace devgate
