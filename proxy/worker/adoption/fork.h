#pragma once

#include "proxy/worker/adoption/remote_process.h"

namespace devgate::adoption {

// Runs a fork, after reverting idle memory. The child gets a copy of pinned memory, as it does
// natively, and the parent keeps the pages that the device uses.
SysResult<uint64_t> run_fork(RemoteProcess& parent, const stub::Call& call);

}  // namespace devgate::adoption
