// The ioctls that set a process up, and those of its events.
#include <algorithm>
#include <chrono>

#include "drivers/amd/model/handlers.h"

namespace devgate::drivers::amd::model {
namespace {

std::vector<kfd_process_device_apertures> apertures(const Context& context, size_t most) {
  constexpr uint64_t kLds = uint64_t{1} << 48;
  constexpr uint64_t kScratch = uint64_t{1} << 49;
  constexpr uint64_t kLastByte = 0xffff'ffff;
  std::vector<kfd_process_device_apertures> list;
  for (size_t gpu = 0; gpu < std::min(context.devices.size(), most); ++gpu) {
    list.push_back({kLds, kLds + kLastByte, kScratch, kScratch + kLastByte, kGpuVmAperture.start,
                    kGpuVmAperture.end - 1, gpu_id_of(gpu)});
  }
  return list;
}

// Like the driver before the fix for CVE-2026-43206, this accepts a buffer that is too small.
SysResult<> set_event_page(Context& context, uint64_t handle) {
  if (context.events.has_page()) return fail(EINVAL);
  TRY(context.bound_device(gpu_id_in(handle)));
  const Buffer& page = *TRY(context.buffer(handle));
  if (!page.memory) return fail(EINVAL);
  if (page.size < KFD_SIGNAL_EVENT_LIMIT * sizeof(uint64_t)) {
    context.machine.journal.record(Harm::kEventPageOverrun);
  }
  context.events.set_page(page.memory);
  context.event_page_handle = handle;
  return {};
}

}  // namespace

SysResult<> serve(Context& context, kfd_ioctl_get_version_args& args) {
  args = {KFD_IOCTL_MAJOR_VERSION, context.machine.options.minor_version};
  return {};
}

SysResult<> serve(Context& context, kfd_ioctl_set_memory_policy_args& args) {
  if (std::max(args.default_policy, args.alternate_policy) > KFD_IOC_CACHE_POLICY_NONCOHERENT) {
    return fail(EINVAL);
  }
  TRY(context.bound_device(args.gpu_id, ESRCH));
  return {};
}

SysResult<> serve(Context& context, kfd_ioctl_get_clock_counters_args& args) {
  const std::chrono::nanoseconds now = std::chrono::steady_clock::now().time_since_epoch();
  args.cpu_clock_counter = args.system_clock_counter = static_cast<uint64_t>(now.count());
  args.system_clock_freq = std::nano::den;
  args.gpu_clock_counter =
      context.device(args.gpu_id) ? args.cpu_clock_counter / kNanosecondsPerGpuTick : 0;
  return {};
}

SysResult<> serve(Context& context, kfd_ioctl_get_process_apertures_args& args) {
  const auto list = apertures(context, NUM_OF_SUPPORTED_GPUS);
  std::ranges::copy(list, args.process_apertures.begin());
  args.num_of_nodes = static_cast<uint32_t>(list.size());
  return {};
}

SysResult<> serve(Context& context, kfd_ioctl_get_process_apertures_new_args& args) {
  const auto gpus = static_cast<uint32_t>(context.devices.size());
  if (args.num_of_nodes == 0) {
    args.num_of_nodes = gpus;
    return {};
  }
  if (args.num_of_nodes > gpus + 1) return fail(EINVAL);  // the CPU is a node too
  const auto list = apertures(context, args.num_of_nodes);
  args.num_of_nodes = static_cast<uint32_t>(list.size());
  return context.machine.host.copy_to_user(args.kfd_process_device_apertures_ptr,
                                           std::as_bytes(std::span(list)));
}

SysResult<> serve(Context& context, kfd_ioctl_set_scratch_backing_va_args& args) {
  TRY(context.bound_device(args.gpu_id));
  return {};
}

// These chips leave both tables at zero.
SysResult<> serve(Context& context, kfd_ioctl_get_tile_config_args& args) {
  TRY(context.device(args.gpu_id));
  const auto fill = [&](uint64_t address, uint32_t& count, uint32_t most) -> SysResult<> {
    const std::vector<uint32_t> table(std::min(std::exchange(count, 0), most));
    if (table.empty()) return {};
    TRY(context.machine.host.copy_to_user(address, std::as_bytes(std::span(table))));
    count = static_cast<uint32_t>(table.size());
    return {};
  };
  args.gb_addr_config = kGbAddrConfig;
  args.num_banks = args.num_ranks = 0;
  TRY(fill(args.tile_config_ptr, args.num_tile_configs, 32));
  return fill(args.macro_tile_config_ptr, args.num_macro_tile_configs, 16);
}

SysResult<> serve(Context& context, kfd_ioctl_set_trap_handler_args& args) {
  TRY(context.bound_device(args.gpu_id, ESRCH));
  return {};
}

// The driver never checks that the file belongs to the named GPU.
SysResult<> serve(Context& context, kfd_ioctl_acquire_vm_args& args) {
  const auto found = context.machine.render_files.find(args.drm_fd);
  if (found == context.machine.render_files.end()) return fail(EINVAL);
  const std::shared_ptr<RenderState>& file = found->second;
  ProcessDevice& device = *TRY(context.device(args.gpu_id));
  if (device.render_file == file) return {};
  if (device.render_file) return fail(EBUSY);
  if (file->adopted) return fail(EINVAL);
  if (file->gpu != device.gpu) context.machine.journal.record(Harm::kForeignVm);
  file->adopted = true;
  device.render_file = file;
  return {};
}

SysResult<> serve(Context& context, kfd_ioctl_set_xnack_mode_args& args) {
  if (args.xnack_enabled < 0) {
    args.xnack_enabled = context.xnack ? 1 : 0;
    return {};
  }
  if (!context.queues.empty()) return fail(EBUSY);
  context.xnack = args.xnack_enabled != 0;
  if (context.xnack) context.machine.journal.record(Harm::kXnack);
  return {};
}

SysResult<> serve(Context& context, kfd_ioctl_runtime_enable_args& args) {
  const bool enable = (args.mode_mask & KFD_RUNTIME_ENABLE_MODE_ENABLE_MASK) != 0;
  if (enable && context.runtime_enabled) return fail(EBUSY);
  if (enable && !context.queues.empty()) return fail(EEXIST);
  if (enable && (args.mode_mask & KFD_RUNTIME_ENABLE_MODE_TTMP_SAVE_MASK) != 0) {
    context.machine.journal.record(Harm::kDebugger);
  }
  context.runtime_enabled = enable;
  return {};
}

SysResult<> serve(Context& context, kfd_ioctl_create_event_args& args) {
  if (args.event_page_offset != 0) {
    context.machine.note_gpu_id(gpu_id_in(args.event_page_offset));
    TRY(set_event_page(context, args.event_page_offset));
  }
  return context.events.create(args);
}

SysResult<> serve(Context& context, kfd_ioctl_destroy_event_args& args) {
  return context.events.destroy(args.event_id);
}

SysResult<> serve(Context& context, kfd_ioctl_set_event_args& args) {
  return context.events.set(args.event_id);
}

SysResult<> serve(Context& context, kfd_ioctl_reset_event_args& args) {
  return context.events.reset(args.event_id);
}

SysResult<> serve(Context& context, kfd_ioctl_wait_events_args& args) {
  return context.events.wait(args, context.machine.mutex);
}

}  // namespace devgate::drivers::amd::model
