// Requests about queues.
#pragma once

#include "drivers/amd/guard/call.h"

namespace devgate::drivers::amd::guard {

Checked<Disposition> create_queue(const Call& call, RequestServices& services);
Checked<Disposition> destroy_queue(const Call& call, RequestServices& services);
Checked<Disposition> update_queue(const Call& call, RequestServices& services);
Checked<Disposition> set_cu_mask(const Call& call, RequestServices& services);

}  // namespace devgate::drivers::amd::guard
