// What the ioctls of /dev/kfd do, by their argument's type. The caller holds the lock.
#pragma once

#include "drivers/amd/common/abi.h"
#include "drivers/amd/model/machine.h"

namespace devgate::drivers::amd::model {

// process.cc
SysResult<> serve(Context& context, kfd_ioctl_get_version_args& args);
SysResult<> serve(Context& context, kfd_ioctl_set_memory_policy_args& args);
SysResult<> serve(Context& context, kfd_ioctl_get_clock_counters_args& args);
SysResult<> serve(Context& context, kfd_ioctl_get_process_apertures_args& args);
SysResult<> serve(Context& context, kfd_ioctl_get_process_apertures_new_args& args);
SysResult<> serve(Context& context, kfd_ioctl_set_scratch_backing_va_args& args);
SysResult<> serve(Context& context, kfd_ioctl_get_tile_config_args& args);
SysResult<> serve(Context& context, kfd_ioctl_set_trap_handler_args& args);
SysResult<> serve(Context& context, kfd_ioctl_acquire_vm_args& args);
SysResult<> serve(Context& context, kfd_ioctl_set_xnack_mode_args& args);
SysResult<> serve(Context& context, kfd_ioctl_runtime_enable_args& args);
SysResult<> serve(Context& context, kfd_ioctl_create_event_args& args);
SysResult<> serve(Context& context, kfd_ioctl_destroy_event_args& args);
SysResult<> serve(Context& context, kfd_ioctl_set_event_args& args);
SysResult<> serve(Context& context, kfd_ioctl_reset_event_args& args);
SysResult<> serve(Context& context, kfd_ioctl_wait_events_args& args);

// memory.cc
SysResult<> serve(Context& context, kfd_ioctl_alloc_memory_of_gpu_args& args);
SysResult<> serve(Context& context, kfd_ioctl_free_memory_of_gpu_args& args);
SysResult<> serve(Context& context, kfd_ioctl_map_memory_to_gpu_args& args);
SysResult<> serve(Context& context, kfd_ioctl_unmap_memory_from_gpu_args& args);
SysResult<> serve(Context& context, kfd_ioctl_get_available_memory_args& args);
SysResult<> serve(Context& context, kfd_ioctl_export_dmabuf_args& args);
void free_all_memory(Context& context);

// queues.cc
SysResult<> serve(Context& context, kfd_ioctl_create_queue_args& args);
SysResult<> serve(Context& context, kfd_ioctl_destroy_queue_args& args);
SysResult<> serve(Context& context, kfd_ioctl_update_queue_args& args);
SysResult<> serve(Context& context, kfd_ioctl_set_cu_mask_args& args);
void destroy_all_queues(Context& context);

}  // namespace devgate::drivers::amd::model
