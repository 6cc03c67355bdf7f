// A signal can interrupt a trapped call before the worker has it. The call has not run then, and
// its EINTR is stray: the program would not have got it natively. All of this is signal-safe, and
// keeps errno.
#pragma once

#include <ucontext.h>

#include "proto/stub.h"

namespace devgate::preload {

// Whether an EINTR from this call can only have come from the trap.
bool is_eintr_stray(const stub::Call& call);

// Makes a call that just got a stray EINTR run again when the handler returns, as SA_RESTART would.
void restart_if_stray(ucontext_t& context);

}  // namespace devgate::preload
