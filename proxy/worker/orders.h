// What a worker does when its broker, or root, tells it to.
#pragma once

#include "proxy/gate/gate.h"
#include "proxy/trace/recorder.h"

namespace devgate::worker {

[[noreturn]] void serve_orders(Gate& gate, AuditLog& audit, trace::Recorder& recorder,
                               int listener);

// A caller who is not root has one visit, for a trace of the whole of the sandbox that it launches.
void serve_callers_trace(trace::Recorder& recorder, UniqueFd listener, bool driver_is_shared);

}  // namespace devgate::worker
