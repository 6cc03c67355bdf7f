#include "drivers/amd/guard/memory.h"

#include <fmt/core.h>

#include <limits>

#include "drivers/amd/guard/process.h"

namespace devgate::drivers::amd::guard {
namespace {

using AllocArgs = kfd_ioctl_alloc_memory_of_gpu_args;
using MapArgs = kfd_ioctl_map_memory_to_gpu_args;  // unmapping has the same layout

constexpr uint32_t kVram = KFD_IOC_ALLOC_MEM_FLAGS_VRAM;
constexpr uint32_t kGtt = KFD_IOC_ALLOC_MEM_FLAGS_GTT;
constexpr uint32_t kUserptr = KFD_IOC_ALLOC_MEM_FLAGS_USERPTR;
constexpr uint32_t kDoorbell = KFD_IOC_ALLOC_MEM_FLAGS_DOORBELL;
constexpr uint32_t kMmio = KFD_IOC_ALLOC_MEM_FLAGS_MMIO_REMAP;

// A request must name one kind. Given several, the driver might not pick the one that was charged.
Checked<uint64_t> backing_bytes(const AllocArgs& asked) {
  const uint32_t kind = asked.flags & (kVram | kGtt | kUserptr | kDoorbell | kMmio);
  const uint64_t bytes = page_ceiling(asked.size).value_or(0);
  if (!std::has_single_bit(kind) || bytes == 0 ||
      (kind == kDoorbell && asked.size != kDoorbellBytes) ||
      (kind == kMmio && asked.size != kMmioBytes)) {
    return refuse(kMemoryKind, fmt::format("flags={:#x} size={:#x}", asked.flags, asked.size));
  }
  const bool mapped_twice = (asked.flags & KFD_IOC_ALLOC_MEM_FLAGS_AQL_QUEUE_MEM) != 0;
  return mapped_twice ? page_floor((bytes / 2) + kPageSize - 1) : bytes;
}

Checked<DmaMemory> share_callers_pages(const Buffer& buffer, const Gpu& gpu,
                                       RequestServices& services) {
  const AllocArgs& asked = buffer.asked;
  const std::string detail = fmt::format("va_addr={:#x} mmap_offset={:#x} size={:#x}",
                                         asked.va_addr, asked.mmap_offset, asked.size);
  if (gpu.share.same_address && asked.va_addr != asked.mmap_offset)
    return refuse(*gpu.share.same_address, detail);
  const auto addresses = Extent::of(asked.mmap_offset, buffer.bytes);
  if (!addresses || !page_aligned(addresses->start)) return refuse(rules::kBadAddress, detail);
  return services.share(*addresses, kReadWrite);  // the driver pins for writing whatever the flags
}

SysResult<> imitate_gtt(const Call& call, Buffer& buffer) {
  buffer.memory = TRY(call.process.make_memory(buffer.bytes));
  const DmaMemory pages{.pages = {{{0, buffer.bytes}, buffer.memory->descriptor()}}};
  buffer.host_pages = TRY(call.process.reach(pages, kReadWrite));
  return {};
}

// A dma-buf exposes only this buffer, but a render node's descriptor exposes the whole GPU.
SysResult<> export_buffer(const Call& call, Buffer& buffer) {
  const auto exported = TRY(call_driver(call.file, AMDKFD_IOC_EXPORT_DMABUF,
                                        kfd_ioctl_export_dmabuf_args{buffer.driver_handle}));
  buffer.memory = TRY(call.process.take_memory(static_cast<int>(exported.dmabuf_fd)));
  return {};
}

// Records the buffer, and returns the argument as the sandbox is to see it.
AllocArgs enter(const std::shared_ptr<Buffer>& buffer, Context& context) {
  AllocArgs answer = buffer->asked;
  answer.handle = uint64_t{answer.gpu_id} << 32 | ++context.last_handle;
  context.buffers[answer.handle] = buffer;
  if (buffer->has(kDoorbell | kMmio)) {
    answer.mmap_offset =
        mmap_offset_of(buffer->has(kMmio) ? MmapType::kMmio : MmapType::kDoorbell, answer.gpu_id);
  } else if (buffer->has(kVram | kGtt)) {
    answer.mmap_offset = buffer->offset = context.next_offset;
    context.next_offset += buffer->bytes;
    context.buffers_by_offset[buffer->offset] = buffer.get();
  }
  return answer;
}

SysResult<> allocate(const Call& call, const std::shared_ptr<Buffer>& buffer, bool exports) {
  AllocArgs request = buffer->asked;
  if (buffer->imitates_gtt) {
    TRY(imitate_gtt(call, *buffer));
    request.flags ^= kGtt | kUserptr;
  }
  request.mmap_offset = buffer->host_pages.address;
  buffer->driver_handle =
      TRY(call_driver(call.file, AMDKFD_IOC_ALLOC_MEMORY_OF_GPU, request)).handle;
  const SysResult<> exported = exports ? export_buffer(call, *buffer) : SysResult<>();
  // A buffer that can be neither exported nor freed is still recorded, so that it stays charged.
  if (!exported && free_in_driver(call.file, buffer->driver_handle)) return exported;
  call.resources.count(*buffer);
  call.put(enter(buffer, call.context));
  return exported;
}

Checked<Disposition> admit_mapping(const Call& call, RequestServices& services, uint32_t request) {
  const auto asked = call.given<MapArgs>();
  const auto buffer = TRY(buffer_named(call, asked.handle, ENOMEM));
  const auto array = services.nested(offsetof(MapArgs, device_ids_array_ptr));
  std::vector<uint32_t> gpus;
  for (size_t at = 0; at < array.size(); at += sizeof(uint32_t)) {
    gpus.push_back(TRY(call.resources.gpu(copy_as<uint32_t>(array.subspan(at))))->id);
  }
  return run_instead(services, [=]() -> SysResult<> {
    MapArgs args = asked;
    args.handle = buffer->driver_handle;
    const auto result = call.file.ioctl(request, std::bit_cast<uint64_t>(&args));
    for (size_t done = asked.n_success; done < std::min<size_t>(args.n_success, gpus.size());
         ++done) {
      buffer->mapped_on.erase(gpus[done]);
      if (request == AMDKFD_IOC_MAP_MEMORY_TO_GPU) buffer->mapped_on.insert(gpus[done]);
    }
    args.handle = asked.handle;
    call.put(args);  // after a failure too, since a retry resumes at n_success
    TRY(result);
    return {};
  });
}

}  // namespace

Checked<std::shared_ptr<Buffer>> buffer_named(const Call& call, uint64_t handle, int error) {
  TRY(call.resources.gpu(handle >> 32));
  const auto found = call.context.buffers.find(handle);
  if (found != call.context.buffers.end()) return found->second;
  return refuse(kNoHandle.with(error), fmt::format("handle={:#x}", handle));
}

Checked<Disposition> alloc_memory_of_gpu(const Call& call, RequestServices& services) {
  const auto buffer = std::make_shared<Buffer>();
  buffer->asked = call.given<AllocArgs>();
  buffer->bytes = TRY(backing_bytes(buffer->asked));
  Gpu& gpu = *TRY(call.resources.gpu(buffer->asked.gpu_id));
  const bool exports = TRY(driver_minor(call)) >= kMinorWithDmabufExport;
  buffer->imitates_gtt = buffer->has(kGtt) && !exports;

  call.resources.refund_unmapped();
  buffer->handle_charge = TRY(call.resources.buffers().take(1));
  if (buffer->has(kVram)) buffer->bytes_charge = TRY(gpu.vram_bytes.take(buffer->bytes));
  if (buffer->has(kGtt)) buffer->bytes_charge = TRY(call.resources.gtt_bytes().take(buffer->bytes));
  if (buffer->imitates_gtt) buffer->pinned_charge = TRY(services.charge_pinned(buffer->bytes));
  if (buffer->has(kUserptr)) buffer->host_pages = TRY(share_callers_pages(*buffer, gpu, services));
  if (call.context.last_handle == std::numeric_limits<uint32_t>::max() ||
      !checked_add(call.context.next_offset, buffer->bytes)) {
    return refuse(kBuffers, "the process has used every handle or offset");
  }

  // PUBLIC only chooses where VRAM is placed. The driver maps it with or without that flag.
  const bool cpu_visible = buffer->has(kGtt | kVram);
  return run_instead(services, [=] { return allocate(call, buffer, exports && cpu_visible); });
}

Checked<Disposition> free_memory_of_gpu(const Call& call, RequestServices& services) {
  const uint64_t handle = call.given<kfd_ioctl_free_memory_of_gpu_args>().handle;
  const auto buffer = TRY(buffer_named(call, handle));
  return run_instead(services, [=]() -> SysResult<> {
    TRY(free_in_driver(call.file, buffer->driver_handle));
    call.context.buffers.erase(handle);
    call.context.buffers_by_offset.erase(buffer->offset);
    call.resources.retire(buffer);
    call.resources.refund_unmapped();
    return {};
  });
}

Checked<Disposition> map_memory_to_gpu(const Call& call, RequestServices& services) {
  return admit_mapping(call, services, AMDKFD_IOC_MAP_MEMORY_TO_GPU);
}

Checked<Disposition> unmap_memory_from_gpu(const Call& call, RequestServices& services) {
  return admit_mapping(call, services, AMDKFD_IOC_UNMAP_MEMORY_FROM_GPU);
}

SysResult<> change_mapping(DriverFile& file, uint32_t request, uint64_t driver_handle,
                           const std::set<uint32_t>& gpus) {
  if (gpus.empty()) return {};
  std::vector<uint32_t> array(gpus.begin(), gpus.end());
  TRY(call_driver(file, request,
                  MapArgs{driver_handle, address_in(array), static_cast<uint32_t>(array.size())}));
  return {};
}

SysResult<> free_in_driver(DriverFile& file, uint64_t driver_handle) {
  TRY(call_driver(file, AMDKFD_IOC_FREE_MEMORY_OF_GPU,
                  kfd_ioctl_free_memory_of_gpu_args{driver_handle}));
  return {};
}

}  // namespace devgate::drivers::amd::guard
