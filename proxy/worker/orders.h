// Serves the control messages that the broker, or root, sends to a worker.
#pragma once

#include "proxy/gate/gate.h"
#include "proxy/trace/recorder.h"

namespace devgate::worker {

[[noreturn]] void serve_orders(Gate& gate, AuditLog& audit, trace::Recorder& recorder,
                               int listener);

// A non-root user gets one connection, to trace the sandbox that they launch from its start.
void serve_callers_trace(trace::Recorder& recorder, UniqueFd listener, bool driver_is_shared);

}  // namespace devgate::worker
