// A program's own calls on adopted memory, which have to do what they would do to private memory.
#pragma once

#include "proxy/worker/adoption/spaces.h"
#include "proxy/worker/adoption/stub_thread.h"

namespace devgate::adoption {

// Serves the first request of a thread that a hook or the tracer has sent into the stub in place of
// such a call. Returns the answer with which the thread leaves the stub.
int64_t serve_memory_call(task::TrappedCall& call, Spaces& spaces);

}  // namespace devgate::adoption
