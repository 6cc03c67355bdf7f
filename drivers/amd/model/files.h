// The two kinds of node. The caller holds the lock.
#pragma once

#include <memory>

#include "drivers/amd/model/machine.h"

namespace devgate::drivers::amd::model {

std::unique_ptr<DriverFile> open_kfd(Machine& machine);
std::unique_ptr<DriverFile> open_render_node(Machine& machine, size_t gpu);

// An mmap of /dev/kfd uses the caller's context, whichever process opened the file.
SysResult<std::unique_ptr<DeviceMapping>> map_registers(Machine& machine, Extent offsets);

}  // namespace devgate::drivers::amd::model
