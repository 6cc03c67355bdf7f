// The kernel tells a signal handler a system call's arguments, but puts the result in place of its
// number. That is therefore worked out from the code that made the call.
#pragma once

#include <optional>

#include "client/preload/interruptions.h"

namespace devgate::preload {

inline constexpr int kSyscallLength = 2;

// The call that returned to where `context` points. Empty if its number is in doubt, since a wrong
// one would run another call. It is signal-safe, and may change errno.
std::optional<stub::Call> call_just_made(const mcontext_t& context);

}  // namespace devgate::preload
