// The kernel gives a signal handler a system call's arguments, but overwrites its number with the
// result. So the number is recovered from the code that made the call.
#pragma once

#include <optional>

#include "client/preload/interruptions.h"

namespace devgate::preload {

inline constexpr int kSyscallLength = 2;

// Returns the call that has just returned to `context`, or nothing if its number is in doubt, since
// a wrong number would run another call. It is signal-safe, and may change errno.
std::optional<stub::Call> call_just_made(const mcontext_t& context);

}  // namespace devgate::preload
