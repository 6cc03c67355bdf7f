#pragma once

#include "proxy/adoption/remote_process.h"

namespace devgate::adoption {

// Runs a fork. Idle memory is given back first. Of pinned memory the child gets a copy, as it does
// natively, and the parent keeps the device's pages.
SysResult<uint64_t> run_fork(RemoteProcess& parent, const stub::Call& call);

}  // namespace devgate::adoption
