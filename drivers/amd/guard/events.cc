#include "drivers/amd/guard/events.h"

#include <fmt/core.h>

#include "drivers/amd/guard/memory.h"

namespace devgate::drivers::amd::guard {
namespace {

// Returns null if the request names no event page.
Checked<std::shared_ptr<Buffer>> event_page_named(const Call& call, uint64_t handle) {
  if (handle == 0) return nullptr;
  auto page = TRY(buffer_named(call, handle));
  if (call.context.has_event_page || !page->has(KFD_IOC_ALLOC_MEM_FLAGS_GTT) ||
      page->bytes < KFD_SIGNAL_EVENT_LIMIT * sizeof(uint64_t)) {
    return refuse(kEventPage, fmt::format("handle={:#x} flags={:#x} size={:#x}", handle,
                                          page->asked.flags, page->bytes));
  }
  return page;
}

// The driver does not accept USERPTR memory as the event page. Only the driver and the GPU use the
// page, so the sandbox can keep its mapping of the imitated GTT.
SysResult<> replace_with_real_gtt(DriverFile& file, Buffer& page) {
  const std::set<uint32_t> gpus = page.mapped_on;
  TRY(change_mapping(file, AMDKFD_IOC_UNMAP_MEMORY_FROM_GPU, page.driver_handle, gpus));
  page.mapped_on.clear();
  kfd_ioctl_alloc_memory_of_gpu_args request = page.asked;
  request.mmap_offset = 0;
  const uint64_t real = TRY(call_driver(file, AMDKFD_IOC_ALLOC_MEMORY_OF_GPU, request)).handle;
  if (const auto freed = free_in_driver(file, page.driver_handle); !freed) {
    TRY(free_in_driver(file, real));
    return freed;
  }
  page.driver_handle = real;
  page.imitates_gtt = false;
  TRY(change_mapping(file, AMDKFD_IOC_MAP_MEMORY_TO_GPU, real, gpus));
  page.mapped_on = gpus;
  return {};
}

}  // namespace

Checked<Disposition> create_event(const Call& call, RequestServices& services) {
  const auto asked = call.given<kfd_ioctl_create_event_args>();
  const auto page = TRY(event_page_named(call, asked.event_page_offset));
  const auto charge = std::make_shared<Charge>(TRY(call.resources.events().take(1)));
  return run_instead(services, [=]() -> SysResult<> {
    kfd_ioctl_create_event_args request = asked;
    if (page) {
      call.context.has_event_page = true;  // the driver may take the page and still fail
      if (page->imitates_gtt) TRY(replace_with_real_gtt(call.file, *page));
      request.event_page_offset = page->driver_handle;
    }
    const auto made = TRY(call_driver(call.file, AMDKFD_IOC_CREATE_EVENT, request));
    call.context.events[made.event_id] = std::move(*charge);
    call.put(made);
    return {};
  });
}

Checked<Disposition> destroy_event(const Call& call, RequestServices& services) {
  return run_instead(services, [call]() -> SysResult<> {
    const auto asked = call.given<kfd_ioctl_destroy_event_args>();
    TRY(call_driver(call.file, AMDKFD_IOC_DESTROY_EVENT, asked));
    call.context.events.erase(asked.event_id);
    return {};
  });
}

}  // namespace devgate::drivers::amd::guard
