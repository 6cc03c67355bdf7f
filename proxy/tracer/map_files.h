// Following /proc/PID/map_files needs a capability in the host's user namespace, which the tracer
// lacks. The tracer's parent keeps it, and can use it only to find the file behind a mapping.
#pragma once

#include <sys/types.h>

#include "policy/base/extent.h"
#include "proxy/os/fd.h"

namespace devgate::tracer {

// Returns an O_PATH descriptor, which the tracer can reopen only with its own rights.
SysResult<os::UniqueFd> ask_for_mapped_file(int channel, pid_t task, Extent addresses);

// Serves one such request. Returns false once the tracer has gone.
bool serve_mapped_file(int channel);

}  // namespace devgate::tracer
