#pragma once

#include "proxy/worker/gate/gate.h"

namespace devgate::worker {

// Starts a thread for each device whose guard has a health check. A failed check is logged, and
// reported to the supervisor on `channel`.
Result<> start_watchdogs(const gate::Gate& gate, gate::AuditLog& audit, int channel);

}  // namespace devgate::worker
