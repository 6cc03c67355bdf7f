// Requests that create and destroy events. Setting an event and waiting for one need no guard.
#pragma once

#include "drivers/amd/guard/call.h"

namespace devgate::drivers::amd::guard {

Checked<Disposition> create_event(const Call& call, RequestServices& services);
Checked<Disposition> destroy_event(const Call& call, RequestServices& services);

}  // namespace devgate::drivers::amd::guard
