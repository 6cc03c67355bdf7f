// Requests that create and destroy events. Setting an event and waiting for one need no guard.
#pragma once

#include "drivers/amd/guard/call.h"

namespace devgate::amd::guard {

Checked<Ruling> create_event(const Call& call, RequestServices& services);
Checked<Ruling> destroy_event(const Call& call, RequestServices& services);

}  // namespace devgate::amd::guard
