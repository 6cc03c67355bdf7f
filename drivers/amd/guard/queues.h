// Requests about queues.
#pragma once

#include "drivers/amd/guard/call.h"

namespace devgate::amd::guard {

Checked<Ruling> create_queue(const Call& call, RequestServices& services);
Checked<Ruling> destroy_queue(const Call& call, RequestServices& services);
Checked<Ruling> update_queue(const Call& call, RequestServices& services);
Checked<Ruling> set_cu_mask(const Call& call, RequestServices& services);

}  // namespace devgate::amd::guard
