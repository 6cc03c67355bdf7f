// Making and destroying events. Setting one and waiting for it need no guard.
#pragma once

#include "drivers/amd/guard/call.h"

namespace devgate::amd::guard {

Checked<Ruling> create_event(const Call& call, RequestServices& services);
Checked<Ruling> destroy_event(const Call& call, RequestServices& services);

}  // namespace devgate::amd::guard
