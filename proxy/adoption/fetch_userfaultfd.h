#pragma once

#include "proxy/adoption/remote_process.h"

namespace devgate::adoption {

// The worker's userfaultfd for the process, which is made at the first call. ENOSYS if it cannot
// have one.
SysResult<const Userfaultfd*> fetch_userfaultfd(RemoteProcess& process);

// Call this whenever a piece's memfd has been mapped in its place. See discards.h.
void report_discards(RemoteProcess& process, Extent piece);

}  // namespace devgate::adoption
