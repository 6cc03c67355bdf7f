// Following /proc/PID/map_files takes a capability of the host's, which the tracer does not have.
// Its parent keeps that, and can do nothing with it but find the file behind a mapping.
#pragma once

#include <sys/types.h>

#include "policy/extent.h"
#include "proxy/os/fd.h"

namespace devgate::escort {

// An O_PATH descriptor, which the tracer can open only with its own rights.
SysResult<UniqueFd> ask_for_mapped_file(int channel, pid_t task, Extent addresses);

// Answers one such question. False once the tracer has gone.
bool serve_mapped_file(int channel);

}  // namespace devgate::escort
