// A signal can interrupt a trapped call before the worker has it. The call has not run then, and
// its EINTR is stray: the program would not have got it natively. All of this is signal-safe, and
// keeps errno.
#pragma once

#include <ucontext.h>

#include "client/preload/raw_call.h"
#include "proto/stub.h"

namespace devgate::preload {

// Whether an EINTR from this call can only have come from the trap.
bool is_eintr_stray(const stub::Call& call);

// Makes a call that just got a stray EINTR run again when the handler returns, as SA_RESTART would.
void restart_if_stray(ucontext_t& context);

// As call_libc, for the stray EINTRs that a handler's entry point cannot undo. From glibc 2.41, a
// threaded program makes its cancellable calls at a site that does not show which call it was.
template <class Function>
long call_past_stray_eintr(Next<Function>& function, long number, auto... arguments) {
  for (;;) {
    const long result = call_libc(function, number, arguments...);
    if (result != -EINTR || !is_eintr_stray({number, {as_word(arguments)...}})) return result;
  }
}

}  // namespace devgate::preload
