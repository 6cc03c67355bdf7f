// Requests about a process and its GPUs. Each answer shows the sandbox's share and no more.
#pragma once

#include "drivers/amd/guard/call.h"

namespace devgate::drivers::amd::guard {

Checked<Disposition> get_version(const Call& call, RequestServices& services);
Checked<Disposition> get_process_apertures(const Call& call, RequestServices& services);
Checked<Disposition> get_process_apertures_new(const Call& call, RequestServices& services);
Checked<Disposition> available_memory(const Call& call, RequestServices& services);
Checked<Disposition> acquire_vm(const Call& call, RequestServices& services);
Checked<Disposition> set_xnack_mode(const Call& call, RequestServices& services);
Checked<Disposition> runtime_enable(const Call& call, RequestServices& services);
Checked<Disposition> get_client(const Call& call, RequestServices& services);

Checked<uint32_t> driver_minor(const Call& call);

}  // namespace devgate::drivers::amd::guard
