#pragma once

#include "proxy/gate/gate.h"

namespace devgate {

// Starts a thread for each device whose guard has a health check. A failed check is logged, and
// reported to the supervisor on `channel`.
Result<> start_watchdogs(const Gate& gate, AuditLog& audit, int channel);

}  // namespace devgate
