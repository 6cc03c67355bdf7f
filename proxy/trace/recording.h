// Wraps one request's caller, and builds that request's trace entry.
#pragma once

#include <memory>

#include "proxy/trace/entry.h"

namespace devgate::trace {

class Recorder;

// The result passes its entry to `recorder` when it is destroyed.
std::unique_ptr<Caller> record_request(const Request& request, Caller& caller, Recorder& recorder);

}  // namespace devgate::trace
