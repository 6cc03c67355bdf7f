// Routes the calls that affect adopted memory to the worker, including calls made inside glibc.
#pragma once

#include "proto/stub.h"

namespace devgate::preload {

// Makes a device call that never sleeps. It uses the stub, so that the worker can have this thread
// make other calls first. It returns as libc's wrappers do.
long call_from_stub(const stub::Call& call);

// Records that the program set the signal to SIG_IGN, so that the stub need no longer block it.
void note_ignored_signal(int number);

}  // namespace devgate::preload
