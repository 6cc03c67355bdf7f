// A save area holds a queue's waves while the queue is preempted. The driver requires one sized for
// the whole GPU, but a runtime sizes it for the compute units that it is shown. So the guard
// allocates the save area of a masked queue.
#pragma once

#include "drivers/amd/guard/call.h"

namespace devgate::drivers::amd::guard {

// Checks a compute queue that supplies its own save area.
Checked<> check_control_stack(const Call& call, const Gpu& gpu, uint32_t ctl_stack_size);

Checked<SaveArea> plan_save_area(const Call& call, const Gpu& gpu);
// Allocates the save area, and points `request` at it.
SysResult<> make_save_area(DriverFile& file, const Gpu& gpu, SaveArea& area,
                           kfd_ioctl_create_queue_args& request);
SysResult<> free_save_area(DriverFile& file, const Gpu& gpu, const SaveArea& area);

}  // namespace devgate::drivers::amd::guard
