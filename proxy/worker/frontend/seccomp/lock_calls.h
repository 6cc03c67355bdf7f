// flock, and fcntl's record locks, as the kernel would answer them.
#pragma once

#include "proxy/worker/frontend/seccomp/task_caller.h"

namespace devgate::frontend {

SysResult<> serve_flock(gate::OpenFile& file, int operation, gate::Caller& caller);
// `descriptor` is the caller's for `file`, and `address` is that of its struct flock.
SysResult<> serve_record_lock(gate::OpenFile& file, int descriptor, int command, uint64_t address,
                              TaskCaller& caller);

}  // namespace devgate::frontend
