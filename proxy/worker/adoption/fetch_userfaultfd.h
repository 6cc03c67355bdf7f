#pragma once

#include "proxy/worker/adoption/remote_process.h"

namespace devgate::adoption {

// Returns the worker's userfaultfd for the process, which the first call creates. Fails with ENOSYS
// if none can be created.
SysResult<const os::Userfaultfd*> fetch_userfaultfd(RemoteProcess& process);

// Call this whenever a piece's memfd has been mapped in its place. See discards.h.
void report_discards(RemoteProcess& process, Extent piece);

}  // namespace devgate::adoption
