// Where a queue's waves go when it is preempted. The driver wants one that is sized for the whole
// GPU, but a runtime sizes it for the compute units that it is shown. So a masked queue gets one
// from the guard.
#pragma once

#include "drivers/amd/guard/call.h"

namespace devgate::amd::guard {

// For a compute queue that brings its own.
Checked<> check_control_stack(const Call& call, const Gpu& gpu, uint32_t ctl_stack_size);

Checked<SaveArea> plan_save_area(const Call& call, const Gpu& gpu);
// Also makes `request` name it.
SysResult<> make_save_area(DriverFile& file, const Gpu& gpu, SaveArea& area,
                           kfd_ioctl_create_queue_args& request);
SysResult<> free_save_area(DriverFile& file, const Gpu& gpu, const SaveArea& area);

}  // namespace devgate::amd::guard
