// Wraps one request's caller, and builds that request's trace entry.
#pragma once

#include <memory>

#include "proxy/worker/trace/entry.h"

namespace devgate::trace {

class Recorder;

// The result passes its entry to `recorder` when it is destroyed.
std::unique_ptr<gate::Caller> record_request(const gate::Request& request, gate::Caller& caller,
                                             Recorder& recorder);

}  // namespace devgate::trace
