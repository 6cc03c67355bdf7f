// Where a queue's waves go when it is preempted. From Linux 6.12 the driver wants one that is sized
// for the whole GPU, but an older runtime sizes it for the compute units that it is shown. The
// guard then gives the queue one of its own.
#pragma once

#include "drivers/amd/guard/call.h"

namespace devgate::amd::guard {

// Empty if the request's own will do.
Checked<std::optional<SaveArea>> plan_save_area(const Call& call, const Gpu& gpu,
                                                const kfd_ioctl_create_queue_args& asked);

// Also makes `request` name it.
SysResult<> make_save_area(DriverFile& file, const Gpu& gpu, SaveArea& area,
                           kfd_ioctl_create_queue_args& request);
SysResult<> free_save_area(DriverFile& file, const Gpu& gpu, const SaveArea& area);

}  // namespace devgate::amd::guard
