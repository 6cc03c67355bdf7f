// Requests about buffers.
#pragma once

#include "drivers/amd/guard/call.h"

namespace devgate::drivers::amd::guard {

Checked<Disposition> alloc_memory_of_gpu(const Call& call, RequestServices& services);
Checked<Disposition> free_memory_of_gpu(const Call& call, RequestServices& services);
Checked<Disposition> map_memory_to_gpu(const Call& call, RequestServices& services);
Checked<Disposition> unmap_memory_from_gpu(const Call& call, RequestServices& services);

Checked<std::shared_ptr<Buffer>> buffer_named(const Call& call, uint64_t handle,
                                              int error = EINVAL);

// The guard makes these driver calls itself. `request` is the map or the unmap ioctl.
SysResult<> change_mapping(DriverFile& file, uint32_t request, uint64_t driver_handle,
                           const std::set<uint32_t>& gpus);
SysResult<> free_in_driver(DriverFile& file, uint64_t driver_handle);

}  // namespace devgate::drivers::amd::guard
