// Tells a program why its request was refused.
#pragma once

#include "proxy/worker/gate/audit.h"
#include "proxy/worker/gate/request.h"
#include "proxy/worker/task/tracer_client.h"

namespace devgate::frontend {

// Writes one line to the caller's standard error, if that can be reached and has room.
void print_denial(task::TracerClient& tracer, const gate::Subject& subject, const Refusal& refusal,
                  gate::Caller& caller);

}  // namespace devgate::frontend
