#include "drivers/amd/guard/backing_pages.h"

#include "drivers/amd/guard/memory.h"

namespace devgate::drivers::amd::guard {
namespace {

// The GPU whose `size` bytes of this type hold all of `offsets`.
Checked<Gpu*> gpu_at(const Call& call, MmapType type, uint64_t size, Extent offsets) {
  Gpu* gpu = TRY(call.resources.gpu(mmap_gpu_id_of(offsets.start)));
  const uint64_t start = mmap_offset_of(type, gpu->id);
  if (!Extent{start, start + size}.contains(offsets))
    return refuse(kNotMappable, describe(offsets));
  return gpu;
}

// A virtual function has no MMIO page. Only an allocation says so: the driver would map physical
// address 0 in its place.
SysResult<std::optional<uint64_t>> flush_register_of(DriverFile& kfd, const Gpu& gpu) {
  const auto page =
      call_driver(kfd, AMDKFD_IOC_ALLOC_MEMORY_OF_GPU,
                  kfd_ioctl_alloc_memory_of_gpu_args{.size = kMmioBytes,
                                                     .gpu_id = gpu.id,
                                                     .flags = KFD_IOC_ALLOC_MEM_FLAGS_MMIO_REMAP |
                                                              KFD_IOC_ALLOC_MEM_FLAGS_WRITABLE});
  if (!page && page.error() == Errno{ENOMEM}) return std::nullopt;
  TRY(free_in_driver(kfd, TRY(page).handle));
  return mmap_offset_of(MmapType::kMmio, gpu.id) + KFD_MMIO_REMAP_HDP_MEM_FLUSH_CNTL;
}

}  // namespace

Checked<Pages> buffer_backing(const Call& call, Extent offsets, Access access) {
  const auto& buffers = call.context.buffers_by_offset;
  const auto next = buffers.upper_bound(offsets.start);
  const Buffer* buffer = next == buffers.begin() ? nullptr : std::prev(next)->second;
  if (buffer == nullptr || offsets.end - buffer->offset > buffer->bytes)
    return refuse(kNotMappable, describe(offsets));
  // Runtimes reserve the addresses of VRAM that only the GPU is to use in this way.
  const bool for_gpu_only =
      buffer->has(KFD_IOC_ALLOC_MEM_FLAGS_VRAM) && !buffer->has(KFD_IOC_ALLOC_MEM_FLAGS_PUBLIC);
  if (access == Access{} && (for_gpu_only || !buffer->memory)) return Pages{};
  if (!buffer->memory) return refuse(kNotMappable, describe(offsets) + " is hidden from CPUs");
  if (access.write && !buffer->has(KFD_IOC_ALLOC_MEM_FLAGS_WRITABLE)) {
    return refuse(kNotMappable.with(EACCES), describe(offsets) + " is read-only");
  }
  return Pages{offsets, buffer->memory->descriptor(), offsets.start - buffer->offset,
               buffer->memory};
}

Checked<Pages> doorbell_backing(const Call& call, Extent offsets, Access /*access*/) {
  const Gpu& gpu = *TRY(gpu_at(call, MmapType::kDoorbell, kDoorbellBytes, offsets));
  const auto relay = TRY(from_driver(relay_of(call, gpu), "its doorbells"));
  return Pages{offsets, relay->descriptor(), offsets.start % kDoorbellBytes, relay};
}

Checked<Pages> flush_page_backing(const Call& call, Extent offsets, Access /*access*/) {
  const Gpu& gpu = *TRY(gpu_at(call, MmapType::kMmio, kMmioBytes, offsets));
  std::shared_ptr<ExportedMemory>& page = call.context.flush_pages[gpu.id];
  if (!page) page = TRY(from_driver(call.process.make_memory(kMmioBytes), "a blank page"));
  return Pages{offsets, page->descriptor(), 0, page};
}

SysResult<std::shared_ptr<Relay>> relay_of(const Call& call, const Gpu& gpu) {
  if (call.context.relays.contains(gpu.id)) return call.context.relays.at(gpu.id);
  const uint64_t start = mmap_offset_of(MmapType::kDoorbell, gpu.id);
  const std::optional<uint64_t> flush = TRY(flush_register_of(call.file, gpu));
  std::shared_ptr<Relay> relay =
      TRY(call.process.relay(call.file, {start, start + kDoorbellBytes}, flush));
  call.context.relays[gpu.id] = relay;
  return relay;
}

}  // namespace devgate::drivers::amd::guard
