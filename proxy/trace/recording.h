// Stands between the gate and one request's caller, and makes that request's entry.
#pragma once

#include <memory>

#include "proxy/trace/entry.h"

namespace devgate::trace {

class Recorder;

// It gives the entry to `recorder` when it goes.
std::unique_ptr<Caller> record_request(const Request& request, Caller& caller, Recorder& recorder);

}  // namespace devgate::trace
