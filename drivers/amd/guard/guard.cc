#include "drivers/amd/guard/guard.h"

#include "drivers/amd/guard/backing_pages.h"
#include "drivers/amd/guard/events.h"
#include "drivers/amd/guard/memory.h"
#include "drivers/amd/guard/process.h"
#include "drivers/amd/guard/queues.h"

namespace devgate::drivers::amd::guard {
namespace {

template <class Args>
Checked<Disposition> on_granted_gpu(const Call& call, RequestServices& /*services*/) {
  TRY(call.resources.gpu(call.given<Args>().gpu_id));
  return Disposition::kForward;
}

// A gpu_id of 0 asks for the CPU's clocks only.
Checked<Disposition> get_clock_counters(const Call& call, RequestServices& services) {
  using Args = kfd_ioctl_get_clock_counters_args;
  if (call.given<Args>().gpu_id == 0) return Disposition::kForward;
  return on_granted_gpu<Args>(call, services);
}

// These requests name no GPU and no buffer. They skip the guard's lock, so a wait blocks nothing.
constexpr std::array kUnwatched{AMDKFD_IOC_SET_EVENT, AMDKFD_IOC_RESET_EVENT,
                                AMDKFD_IOC_WAIT_EVENTS, DRM_IOCTL_VERSION, DRM_IOCTL_AMDGPU_INFO};

struct Route {
  uint32_t request = 0;
  Handler handler = nullptr;
};

// Any other request is refused.
constexpr std::array kRoutes{
    Route{AMDKFD_IOC_GET_VERSION, &get_version},
    Route{AMDKFD_IOC_GET_CLOCK_COUNTERS, &get_clock_counters},
    Route{AMDKFD_IOC_GET_PROCESS_APERTURES, &get_process_apertures},
    Route{AMDKFD_IOC_GET_PROCESS_APERTURES_NEW, &get_process_apertures_new},
    Route{AMDKFD_IOC_GET_TILE_CONFIG, &on_granted_gpu<kfd_ioctl_get_tile_config_args>},
    Route{AMDKFD_IOC_SET_MEMORY_POLICY, &on_granted_gpu<kfd_ioctl_set_memory_policy_args>},
    Route{AMDKFD_IOC_SET_SCRATCH_BACKING_VA,
          &on_granted_gpu<kfd_ioctl_set_scratch_backing_va_args>},
    Route{AMDKFD_IOC_SET_TRAP_HANDLER, &on_granted_gpu<kfd_ioctl_set_trap_handler_args>},
    Route{AMDKFD_IOC_ACQUIRE_VM, &acquire_vm},
    Route{AMDKFD_IOC_SET_XNACK_MODE, &set_xnack_mode},
    Route{AMDKFD_IOC_RUNTIME_ENABLE, &runtime_enable},
    Route{AMDKFD_IOC_AVAILABLE_MEMORY, &available_memory},
    Route{AMDKFD_IOC_ALLOC_MEMORY_OF_GPU, &alloc_memory_of_gpu},
    Route{AMDKFD_IOC_FREE_MEMORY_OF_GPU, &free_memory_of_gpu},
    Route{AMDKFD_IOC_MAP_MEMORY_TO_GPU, &map_memory_to_gpu},
    Route{AMDKFD_IOC_UNMAP_MEMORY_FROM_GPU, &unmap_memory_from_gpu},
    Route{AMDKFD_IOC_CREATE_QUEUE, &create_queue},
    Route{AMDKFD_IOC_DESTROY_QUEUE, &destroy_queue},
    Route{AMDKFD_IOC_UPDATE_QUEUE, &update_queue},
    Route{AMDKFD_IOC_SET_CU_MASK, &set_cu_mask},
    Route{AMDKFD_IOC_CREATE_EVENT, &create_event},
    Route{AMDKFD_IOC_DESTROY_EVENT, &destroy_event},
    Route{DRM_IOCTL_GET_CLIENT, &get_client},
};

PageSource page_source_of(const policy::Region& region) {
  if (region.name == "buffers") return &buffer_backing;
  if (region.name == "doorbells") return &doorbell_backing;
  return region.name == "mmio" ? &flush_page_backing : nullptr;
}

class KfdGuard final : public Guard {
 public:
  explicit KfdGuard(const policy::Policy& policy) : policy_(policy) {
    for (const policy::Region& region : policy.profile.regions)
      page_sources_.push_back(page_source_of(region));
  }

  bool serves_all() const override { return true; }

  // The broker grants no GPU that the policy does not fit. Such a GPU would count as not granted.
  void attach(Backend& /*backend*/, const Device& device) override {
    if (const auto share = share_of(policy_, device)) resources_.add_gpu(device, *share);
  }

  void report_memory_to(const Device& device,
                        const std::function<void(uint64_t)>& report) override {
    resources_.report_vram_to(device, report);
  }

  bool watches(const policy::Ioctl& ioctl) const override {
    return std::ranges::count(kUnwatched, ioctl.request) == 0;
  }

  Checked<Disposition> admit(const GuardedIoctl& asked) override {
    const auto* route = std::ranges::find(kRoutes, asked.ioctl.request, &Route::request);
    if (route == kRoutes.end()) return refuse(kNotUnderstood, asked.ioctl.name);
    return route->handler(call_on(asked.file, asked.argument), *asked.services);
  }

  void succeeded(const GuardedIoctl& /*call*/) override {}  // each action records its own effects

  Checked<Pages> backing_pages(DriverFile& file, size_t region, Extent offsets,
                               Access access) override {
    if (page_sources_[region] == nullptr)
      return Guard::backing_pages(file, region, offsets, access);
    return page_sources_[region](call_on(file, {}), offsets, access);
  }

  void ended(const DriverProcess& process) override { resources_.end(process); }

  // A call that comes after its executor's end leaves an empty context.
  void closing(DriverFile& file) override { resources_.forget_if_unused(*file.process()); }

 private:
  void set_quota(const policy::Quota& quota) override { resources_.set_limits(quota); }

  Call call_on(DriverFile& file, std::span<std::byte> argument) {
    DriverProcess& process = *file.process();
    return {file, argument, process, resources_, resources_.context_of(process)};
  }

  const policy::Policy& policy_;
  Resources resources_;
  std::vector<PageSource> page_sources_;  // indexed like Profile::regions
};

}  // namespace

Result<std::unique_ptr<Guard>> make_guard(const policy::Policy& policy) {
  return std::make_unique<KfdGuard>(policy);
}

}  // namespace devgate::drivers::amd::guard
