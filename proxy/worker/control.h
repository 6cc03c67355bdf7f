// Serves the control messages that the broker, or root, sends to a worker.
#pragma once

#include "proxy/worker/gate/gate.h"
#include "proxy/worker/trace/recorder.h"

namespace devgate::worker {

[[noreturn]] void serve_control(gate::Gate& gate, gate::AuditLog& audit, trace::Recorder& recorder,
                                int listener);

// A non-root user gets one connection, to trace the sandbox that they launch from its start.
void serve_peer_trace(trace::Recorder& recorder, os::UniqueFd listener, bool driver_is_shared);

}  // namespace devgate::worker
