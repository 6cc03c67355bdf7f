// flock, and fcntl's record locks, as the kernel would answer them.
#pragma once

#include "proxy/worker/gate/open_file.h"

namespace devgate::frontend {

SysResult<> serve_flock(gate::OpenFile& file, int operation, gate::Caller& caller);
// `address` is that of the caller's struct flock.
SysResult<> serve_record_lock(gate::OpenFile& file, int command, uint64_t address,
                              gate::Caller& caller);

}  // namespace devgate::frontend
