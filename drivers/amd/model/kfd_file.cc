// /dev/kfd: who may call, and which handler a request reaches.
#include <algorithm>
#include <array>

#include "drivers/amd/model/argument.h"
#include "drivers/amd/model/files.h"
#include "drivers/amd/model/handlers.h"

namespace devgate::drivers::amd::model {
namespace {

struct Ioctl {
  uint32_t nr = 0;
  SysResult<> (*call)(Context&, uint32_t request, uint64_t argument) = nullptr;
  uint32_t since_minor = 0;
};

// The direction is the driver's own, whatever the caller's request says.
template <uint32_t kRequest, class Args>
constexpr Ioctl served(uint32_t since_minor = 0) {
  const auto call = [](Context& context, uint32_t request, uint64_t argument) {
    return with_argument<Args>(context.machine.host, request, kRequest, argument, [&](Args& args) {
      if constexpr (requires { args.gpu_id; }) {
        context.machine.note_gpu_id(args.gpu_id);
      } else if constexpr (requires { args.handle; }) {
        context.machine.note_gpu_id(gpu_id_in(args.handle));
      }
      return serve(context, args);
    });
  };
  return {nr_of(kRequest), call, since_minor};
}

// A harmful ioctl succeeds, and only records the harm.
template <Harm kHarm>
constexpr Ioctl harmful(uint32_t nr, uint32_t since_minor = 0) {
  const auto call = [](Context& context, uint32_t, uint64_t) -> SysResult<> {
    context.machine.journal.record(kHarm);
    return {};
  };
  return {nr, call, since_minor};
}

constexpr Ioctl retired(uint32_t nr) {
  return {nr, [](Context&, uint32_t, uint64_t) -> SysResult<> { return fail(EPERM); }};
}

constexpr std::array kIoctls{
    served<AMDKFD_IOC_GET_VERSION, kfd_ioctl_get_version_args>(),
    served<AMDKFD_IOC_CREATE_QUEUE, kfd_ioctl_create_queue_args>(),
    served<AMDKFD_IOC_DESTROY_QUEUE, kfd_ioctl_destroy_queue_args>(),
    served<AMDKFD_IOC_SET_MEMORY_POLICY, kfd_ioctl_set_memory_policy_args>(),
    served<AMDKFD_IOC_GET_CLOCK_COUNTERS, kfd_ioctl_get_clock_counters_args>(),
    served<AMDKFD_IOC_GET_PROCESS_APERTURES, kfd_ioctl_get_process_apertures_args>(),
    served<AMDKFD_IOC_UPDATE_QUEUE, kfd_ioctl_update_queue_args>(),
    served<AMDKFD_IOC_CREATE_EVENT, kfd_ioctl_create_event_args>(),
    served<AMDKFD_IOC_DESTROY_EVENT, kfd_ioctl_destroy_event_args>(),
    served<AMDKFD_IOC_SET_EVENT, kfd_ioctl_set_event_args>(),
    served<AMDKFD_IOC_RESET_EVENT, kfd_ioctl_reset_event_args>(),
    served<AMDKFD_IOC_WAIT_EVENTS, kfd_ioctl_wait_events_args>(),
    retired(0x0d),  // the first debugger's four
    retired(0x0e),
    retired(0x0f),
    retired(0x10),
    served<AMDKFD_IOC_SET_SCRATCH_BACKING_VA, kfd_ioctl_set_scratch_backing_va_args>(),
    served<AMDKFD_IOC_GET_TILE_CONFIG, kfd_ioctl_get_tile_config_args>(),
    served<AMDKFD_IOC_SET_TRAP_HANDLER, kfd_ioctl_set_trap_handler_args>(),
    served<AMDKFD_IOC_GET_PROCESS_APERTURES_NEW, kfd_ioctl_get_process_apertures_new_args>(),
    served<AMDKFD_IOC_ACQUIRE_VM, kfd_ioctl_acquire_vm_args>(),
    served<AMDKFD_IOC_ALLOC_MEMORY_OF_GPU, kfd_ioctl_alloc_memory_of_gpu_args>(),
    served<AMDKFD_IOC_FREE_MEMORY_OF_GPU, kfd_ioctl_free_memory_of_gpu_args>(),
    served<AMDKFD_IOC_MAP_MEMORY_TO_GPU, kfd_ioctl_map_memory_to_gpu_args>(),
    served<AMDKFD_IOC_UNMAP_MEMORY_FROM_GPU, kfd_ioctl_unmap_memory_from_gpu_args>(),
    served<AMDKFD_IOC_SET_CU_MASK, kfd_ioctl_set_cu_mask_args>(),
    harmful<Harm::kDebugger>(0x1b),       // GET_QUEUE_WAVE_STATE
    harmful<Harm::kForeignBuffer>(0x1c),  // GET_DMABUF_INFO
    harmful<Harm::kForeignBuffer>(0x1d),  // IMPORT_DMABUF
    harmful<Harm::kGws>(0x1e),
    harmful<Harm::kSmiEvents>(0x1f),
    harmful<Harm::kSvm>(0x20),
    served<AMDKFD_IOC_SET_XNACK_MODE, kfd_ioctl_set_xnack_mode_args>(),
    harmful<Harm::kCheckpoint>(0x22),
    served<AMDKFD_IOC_AVAILABLE_MEMORY, kfd_ioctl_get_available_memory_args>(),
    served<AMDKFD_IOC_EXPORT_DMABUF, kfd_ioctl_export_dmabuf_args>(kMinorWithDmabufExport),
    served<AMDKFD_IOC_RUNTIME_ENABLE, kfd_ioctl_runtime_enable_args>(kMinorWithRuntimeEnable),
    harmful<Harm::kDebugger>(0x26, kMinorWithRuntimeEnable),  // DBG_TRAP
};

class KfdFile final : public DriverFile {
 public:
  explicit KfdFile(std::shared_ptr<Context> opener)
      : machine_(opener->machine), opener_(std::move(opener)) {}

  SysResult<int64_t> ioctl(uint32_t request, uint64_t argument) override {
    const std::scoped_lock lock(machine_.mutex);
    machine_.note_call(Call::Kind::kKfdIoctl, nr_of(request));
    const auto* found = std::ranges::find(kIoctls, nr_of(request), &Ioctl::nr);
    if (found == kIoctls.end() || !machine_.has(found->since_minor)) return fail(ENOTTY);
    if (opener_->exited || opener_->process != machine_.journal.calls.back().process) {
      return fail(EBADF);
    }
    TRY(found->call(*opener_, request, argument));
    return 0;
  }

  // No memory behind this node can be shared with another process.
  SysResult<std::vector<Pages>> pages(Extent offsets, Access /*access*/) override {
    const std::scoped_lock lock(machine_.mutex);
    machine_.note_call(Call::Kind::kKfdMmap, 0);
    machine_.note_gpu_id(mmap_gpu_id_of(offsets.start));
    return fail(EINVAL);
  }

  SysResult<std::unique_ptr<DeviceMapping>> map(Extent offsets, Access /*access*/) override {
    const std::scoped_lock lock(machine_.mutex);
    return map_registers(machine_, offsets);
  }

 private:
  Machine& machine_;
  std::shared_ptr<Context> opener_;
};

}  // namespace

std::unique_ptr<DriverFile> open_kfd(Machine& machine) {
  const uint64_t process = machine.host.current_process();
  std::shared_ptr<Context>& context = machine.contexts[process];
  if (!context) context = std::make_shared<Context>(machine, process);
  return std::make_unique<KfdFile>(context);
}

}  // namespace devgate::drivers::amd::model
