#include "drivers/amd/guard/process.h"

#include <fmt/core.h>

#include "drivers/amd/common/render_node.h"

namespace devgate::drivers::amd::guard {
namespace {

using Apertures = std::vector<kfd_process_device_apertures>;

// Runtimes take a minor version as the promise of features: dma-bufs from 12, the debugger from 13,
// the virtual memory API from 15 and PC sampling from 16. All of those are refused.
constexpr uint32_t kShownMinor = kMinorWithDmabufExport - 1;

// Where there is no device cgroup, the driver lists all of the host's GPUs.
SysResult<Apertures> granted_apertures(const Call& call) {
  constexpr uint32_t kRequest = AMDKFD_IOC_GET_PROCESS_APERTURES_NEW;
  auto list = TRY(call_driver(call.file, kRequest, kfd_ioctl_get_process_apertures_new_args{}));
  Apertures apertures(list.num_of_nodes);
  if (apertures.empty()) return apertures;
  list.kfd_process_device_apertures_ptr = address_in(apertures);
  TRY(call_driver(call.file, kRequest, list));
  std::erase_if(apertures, [&](const auto& one) { return !call.resources.gpu(one.gpu_id); });
  return apertures;
}

// XNACK can be on by default, so it is turned off here, before any queue can exist. EPERM means
// that the kernel has no SVM, and EBUSY that XNACK was turned off earlier.
SysResult<> acquire(const Call& call, kfd_ioctl_acquire_vm_args request) {
  const auto off =
      call_driver(call.file, AMDKFD_IOC_SET_XNACK_MODE, kfd_ioctl_set_xnack_mode_args{});
  if (!off && off.error() != Errno{EPERM} && off.error() != Errno{EBUSY})
    return tl::unexpected(off.error());
  TRY(call_driver(call.file, AMDKFD_IOC_ACQUIRE_VM, request));
  return {};
}

// The driver keeps a reference to the file, so it can be closed at once.
SysResult<> acquire_with_new_file(const Call& call, const Gpu& gpu) {
  if (call.context.acquired_by_guard.contains(gpu.id)) return {};
  const DeviceNode* node = render_node_of(gpu.device);
  if (node == nullptr) return fail(ENODEV);
  const auto render = TRY(call.process.open(*node, kReadWrite, 0));
  TRY(acquire(call, {static_cast<uint32_t>(render->number()), gpu.id}));
  call.context.acquired_by_guard.insert(gpu.id);
  return {};
}

}  // namespace

Checked<Disposition> get_version(const Call& call, RequestServices& services) {
  return run_instead(services, [call]() -> SysResult<> {
    auto version =
        TRY(call_driver(call.file, AMDKFD_IOC_GET_VERSION, kfd_ioctl_get_version_args{}));
    version.minor_version = std::min(version.minor_version, kShownMinor);
    call.put(version);
    return {};
  });
}

Checked<Disposition> get_process_apertures(const Call& call, RequestServices& services) {
  return run_instead(services, [call]() -> SysResult<> {
    kfd_ioctl_get_process_apertures_args list;
    for (const kfd_process_device_apertures& one : TRY(granted_apertures(call))) {
      if (list.num_of_nodes < NUM_OF_SUPPORTED_GPUS)
        list.process_apertures.at(list.num_of_nodes++) = one;
    }
    call.put(list);
    return {};
  });
}

Checked<Disposition> get_process_apertures_new(const Call& call, RequestServices& services) {
  using Args = kfd_ioctl_get_process_apertures_new_args;
  const auto room = services.nested(offsetof(Args, kfd_process_device_apertures_ptr));
  if (room.empty() && call.given<Args>().num_of_nodes != 0)
    return refuse(rules::kBadAddress, "address=0");
  return run_instead(services, [call, room]() -> SysResult<> {
    auto list = call.given<Args>();
    Apertures apertures = TRY(granted_apertures(call));
    if (!room.empty()) {
      apertures.resize(std::min(apertures.size(), room.size() / sizeof(apertures[0])));
      std::ranges::copy(std::as_bytes(std::span(apertures)), room.begin());
    }
    list.num_of_nodes = static_cast<uint32_t>(apertures.size());
    call.put(list);
    return {};
  });
}

Checked<Disposition> available_memory(const Call& call, RequestServices& services) {
  const auto asked = call.given<kfd_ioctl_get_available_memory_args>();
  const Gpu* gpu = TRY(call.resources.gpu(asked.gpu_id));
  call.resources.refund_unmapped();
  return run_instead(services, [call, asked, gpu]() -> SysResult<> {
    auto answer = TRY(call_driver(call.file, AMDKFD_IOC_AVAILABLE_MEMORY, asked));
    answer.available = std::min(answer.available, gpu->vram_bytes.left());
    call.put(answer);
    return {};
  });
}

// Without the preload library, libdrm cannot tell render nodes apart, and names the first GPU's for
// every GPU. The driver would accept that, and mix up two GPUs' page tables.
Checked<Disposition> acquire_vm(const Call& call, RequestServices& services) {
  const auto asked = call.given<kfd_ioctl_acquire_vm_args>();
  const Gpu* gpu = TRY(call.resources.gpu(asked.gpu_id));
  if (services.named_device() == nullptr) return refuse(kOtherGpu, "drm_fd is no render node");
  if (services.named_device() != &gpu->device) {
    return run_instead(services, [call, gpu] { return acquire_with_new_file(call, *gpu); });
  }
  return run_instead(services, [call, asked] { return acquire(call, asked); });
}

Checked<Disposition> set_xnack_mode(const Call& call, RequestServices& /*services*/) {
  const int32_t wanted = call.given<kfd_ioctl_set_xnack_mode_args>().xnack_enabled;
  if (wanted > 0) return refuse(kXnack, fmt::format("xnack_enabled={}", wanted));
  call.put(kfd_ioctl_set_xnack_mode_args{});
  return Disposition::kAnswered;
}

// RUNTIME_ENABLE only prepares for a debugger, but some runtimes stop if it fails.
Checked<Disposition> runtime_enable(const Call& call, RequestServices& /*services*/) {
  auto answer = call.given<kfd_ioctl_runtime_enable_args>();
  answer.capabilities_mask = 0;
  call.put(answer);
  return Disposition::kAnswered;
}

// libdrm sends GET_CLIENT only if a descriptor does not look like a render node, as happens without
// the preload library. A real render node would refuse it.
Checked<Disposition> get_client(const Call& call, RequestServices& /*services*/) {
  call.put(drm_client{});
  return Disposition::kAnswered;
}

Checked<uint32_t> driver_minor(const Call& call) {
  std::optional<uint32_t>& minor = call.context.driver_minor;
  if (!minor) {
    const auto version =
        call_driver(call.file, AMDKFD_IOC_GET_VERSION, kfd_ioctl_get_version_args{});
    minor = TRY(from_driver(version, "its version")).minor_version;
  }
  return *minor;
}

}  // namespace devgate::drivers::amd::guard
