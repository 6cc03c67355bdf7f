// Shows the worker the calls that bear on adopted memory, those made inside glibc included.
#pragma once

#include "proto/stub.h"

namespace devgate::preload {

// Makes a device call that never sleeps, from the stub, so that the worker can have this thread
// make other calls first. It returns as libc's wrappers do.
long call_from_stub(const stub::Call& call);

// The program has set it to SIG_IGN, so the stub need no longer block it.
void note_ignored_signal(int number);

}  // namespace devgate::preload
