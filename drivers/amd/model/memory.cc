// The ioctls that make, map, export and free buffers.
#include "drivers/amd/model/handlers.h"
#include "drivers/amd/model/lowest_free.h"

namespace devgate::drivers::amd::model {
namespace {

using Kind = Buffer::Kind;

// If the flags name several types, the first one tested here wins.
SysResult<Kind> kind_of(uint32_t flags) {
  if (flags & KFD_IOC_ALLOC_MEM_FLAGS_VRAM) return Kind::kVram;
  if (flags & KFD_IOC_ALLOC_MEM_FLAGS_GTT) return Kind::kGtt;
  if (flags & KFD_IOC_ALLOC_MEM_FLAGS_USERPTR) return Kind::kUserptr;
  if (flags & (KFD_IOC_ALLOC_MEM_FLAGS_DOORBELL | KFD_IOC_ALLOC_MEM_FLAGS_MMIO_REMAP)) {
    return Kind::kRegisters;
  }
  return fail(EINVAL);
}

SysResult<> check_register_size(const Machine& machine, uint32_t flags, uint64_t size) {
  if (flags & KFD_IOC_ALLOC_MEM_FLAGS_DOORBELL) {
    if (size != machine.doorbell_bytes()) return fail(EINVAL);
  } else if (flags & KFD_IOC_ALLOC_MEM_FLAGS_MMIO_REMAP) {
    if (size != machine.options.page_size) return fail(EINVAL);
    if (machine.options.virtual_function) return fail(ENOMEM);
  }
  return {};
}

uint64_t room_for(const Machine& machine, Kind kind, size_t gpu) {
  const Journal& used = machine.journal;
  if (kind == Kind::kVram) return machine.spec.vram_bytes - used.vram_bytes.at(gpu);
  return kSystemMemoryBytes - used.gtt_bytes - used.userptr_bytes;
}

// Null for registers, which take no memory.
uint64_t* usage_of(Journal& journal, Kind kind, size_t gpu) {
  if (kind == Kind::kVram) return &journal.vram_bytes.at(gpu);
  if (kind == Kind::kGtt) return &journal.gtt_bytes;
  return kind == Kind::kUserptr ? &journal.userptr_bytes : nullptr;
}

void refund(Machine& machine, const Buffer& buffer, size_t gpu) {
  if (uint64_t* usage = usage_of(machine.journal, buffer.kind, gpu)) *usage -= buffer.size;
}

SysResult<> give_pages(ModelHost& host, Buffer& buffer, uint64_t user_address) {
  if (buffer.kind == Kind::kUserptr) {
    if (user_address == 0) return fail(EINVAL);
    if (!host_range_is_mapped(host, user_address, buffer.size)) return fail(EFAULT);
    buffer.user_address = user_address;
  } else if (buffer.kind != Kind::kRegisters) {
    auto memory = host.allocate(buffer.size, kReadWrite);
    if (!memory) return fail(ENOMEM);
    buffer.memory = std::move(*memory);
  }
  return {};
}

template <class Args>
SysResult<std::vector<uint32_t>> gpu_ids_of(Machine& machine, const Args& args) {
  constexpr uint32_t kMostDevices = 1 << 20;  // where the driver's allocation fails
  if (args.n_devices == 0 || args.n_success > args.n_devices) return fail(EINVAL);
  if (args.n_devices > kMostDevices) return fail(ENOMEM);
  std::vector<uint32_t> ids(args.n_devices);
  TRY(machine.host.copy_from_user(std::as_writable_bytes(std::span(ids)),
                                  args.device_ids_array_ptr));
  for (const uint32_t gpu_id : ids) machine.note_gpu_id(gpu_id);
  return ids;
}

}  // namespace

SysResult<> serve(Context& context, kfd_ioctl_alloc_memory_of_gpu_args& args) {
  Machine& machine = context.machine;
  if (args.size == 0) return fail(EINVAL);
  ProcessDevice& device = *TRY(context.bound_device(args.gpu_id));
  TRY(check_register_size(machine, args.flags, args.size));
  Buffer buffer{.kind = TRY(kind_of(args.flags)), .flags = args.flags, .va = args.va_addr};
  const bool twice = (args.flags & KFD_IOC_ALLOC_MEM_FLAGS_AQL_QUEUE_MEM) != 0;
  buffer.size = machine.whole_pages(twice ? args.size / 2 : args.size).value_or(0);
  if (buffer.size == 0) return fail(EINVAL);
  if (buffer.size > room_for(machine, buffer.kind, device.gpu)) return fail(ENOMEM);
  TRY(give_pages(machine.host, buffer, args.mmap_offset));

  if (uint64_t* usage = usage_of(machine.journal, buffer.kind, device.gpu)) *usage += buffer.size;
  buffer.mmap_offset = machine.next_mmap_offset;
  machine.next_mmap_offset += buffer.size;
  args.mmap_offset = buffer.mmap_offset;
  if (args.flags & KFD_IOC_ALLOC_MEM_FLAGS_MMIO_REMAP) {
    args.mmap_offset = mmap_offset_of(MmapType::kMmio, args.gpu_id);
    // This models the driver before the fix for CVE-2024-41011.
    if (buffer.size > kMmioBytes) machine.journal.record(Harm::kWideMmioPage);
  }
  const uint32_t index = lowest_free(device.buffers);
  device.buffers.emplace(index, std::move(buffer));
  args.handle = uint64_t{args.gpu_id} << 32 | index;
  return {};
}

SysResult<> serve(Context& context, kfd_ioctl_free_memory_of_gpu_args& args) {
  if (args.handle != 0 && args.handle == context.event_page_handle) return fail(EPERM);
  ProcessDevice& device = *TRY(context.device(gpu_id_in(args.handle)));
  const Buffer& buffer = *TRY(context.buffer(args.handle));
  if (buffer.gpus_mapping > 0) return fail(EBUSY);
  refund(context.machine, buffer, device.gpu);
  device.buffers.erase(static_cast<uint32_t>(args.handle));
  return {};
}

void free_all_memory(Context& context) {
  for (ProcessDevice& device : context.devices) {
    for (const auto& [index, buffer] : device.buffers) refund(context.machine, buffer, device.gpu);
    device = {device.gpu, GpuVm(context.machine.host)};
  }
}

SysResult<> serve(Context& context, kfd_ioctl_map_memory_to_gpu_args& args) {
  const std::vector<uint32_t> ids = TRY(gpu_ids_of(context.machine, args));
  TRY(context.bound_device(gpu_id_in(args.handle)));
  Buffer& buffer = *TRY(context.buffer(args.handle, ENOMEM));
  for (; args.n_success < args.n_devices; ++args.n_success) {
    TRY(TRY(context.bound_device(ids[args.n_success]))->vm.map(buffer));
  }
  return {};
}

SysResult<> serve(Context& context, kfd_ioctl_unmap_memory_from_gpu_args& args) {
  const std::vector<uint32_t> ids = TRY(gpu_ids_of(context.machine, args));
  Buffer& buffer = *TRY(context.buffer(args.handle, ENOMEM));
  for (; args.n_success < args.n_devices; ++args.n_success) {
    TRY(TRY(context.device(ids[args.n_success]))->vm.unmap(buffer));
  }
  return {};
}

SysResult<> serve(Context& context, kfd_ioctl_get_available_memory_args& args) {
  constexpr uint64_t kGranule = 2 << 20;
  const size_t gpu = TRY(context.device(args.gpu_id))->gpu;
  args.available = room_for(context.machine, Kind::kVram, gpu) / kGranule * kGranule;
  return {};
}

SysResult<> serve(Context& context, kfd_ioctl_export_dmabuf_args& args) {
  const Buffer& buffer = *TRY(context.buffer(args.handle));
  if (!buffer.memory) return fail(EPERM);
  args.dmabuf_fd = static_cast<uint32_t>(TRY(context.machine.host.fd_install(*buffer.memory)));
  return {};
}

}  // namespace devgate::drivers::amd::model
