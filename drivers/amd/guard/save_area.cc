#include "drivers/amd/guard/save_area.h"

#include "drivers/amd/guard/memory.h"

namespace devgate::amd::guard {
namespace {

// Runtimes give the GPU the addresses that they have on the CPU, and nothing is put there.
constexpr uint64_t kFirstAddress = uint64_t{1} << 45;
constexpr uint64_t kSpacing = uint64_t{1} << 32;

// As the driver's kfd_queue.c has it. The numbers are the host's, and small.
uint64_t whole_size(const Gpu& gpu) {
  const auto divisor = [&](const std::string& key) {
    return std::max<uint64_t>(gpu.property(key), 1);
  };
  constexpr uint64_t kFirstRdna = 100100;
  constexpr uint64_t kDebuggerBytesPerWave = 32;
  const uint64_t units = gpu.property("simd_count") / divisor("simd_per_cu") / divisor("num_xcc");
  // The topology counts the arrays of all XCCs.
  const uint64_t engines =
      gpu.property("array_count") / divisor("num_xcc") / divisor("simd_arrays_per_engine");
  const uint64_t waves = gpu.property("gfx_target_version") < kFirstRdna
                             ? std::min(units * 40, engines * 512)
                             : units * 32;
  const uint64_t each = gpu.property("cwsr_size") + (waves * kDebuggerBytesPerWave);
  return page_floor((each * divisor("num_xcc")) + kPageSize - 1);
}

}  // namespace

Checked<std::optional<SaveArea>> plan_save_area(const Call& call, const Gpu& gpu,
                                                const kfd_ioctl_create_queue_args& asked) {
  const uint64_t wanted = gpu.property("cwsr_size");
  if (wanted == 0 || asked.ctx_save_restore_size == wanted) return std::nullopt;
  std::set<uint64_t> taken;
  for (const auto& [id, queue] : call.context.queues) {
    if (queue->save_area) taken.insert(queue->save_area->address);
  }
  uint64_t address = kFirstAddress;
  while (taken.contains(address)) address += kSpacing;
  return SaveArea{address, 0, TRY(call.holdings.gtt_bytes().take(whole_size(gpu)))};
}

SysResult<> make_save_area(DriverFile& file, const Gpu& gpu, SaveArea& area,
                           kfd_ioctl_create_queue_args& request) {
  const kfd_ioctl_alloc_memory_of_gpu_args buffer{
      .va_addr = area.address,
      .size = whole_size(gpu),
      .gpu_id = gpu.id,
      .flags = KFD_IOC_ALLOC_MEM_FLAGS_GTT | KFD_IOC_ALLOC_MEM_FLAGS_WRITABLE |
               KFD_IOC_ALLOC_MEM_FLAGS_EXECUTABLE | KFD_IOC_ALLOC_MEM_FLAGS_COHERENT};
  area.driver_handle = TRY(call_driver(file, AMDKFD_IOC_ALLOC_MEMORY_OF_GPU, buffer)).handle;
  request.ctx_save_restore_address = area.address;
  request.ctx_save_restore_size = static_cast<uint32_t>(gpu.property("cwsr_size"));
  request.ctl_stack_size = static_cast<uint32_t>(gpu.property("ctl_stack_size"));
  return change_mapping(file, AMDKFD_IOC_MAP_MEMORY_TO_GPU, area.driver_handle, {gpu.id});
}

SysResult<> free_save_area(DriverFile& file, const Gpu& gpu, const SaveArea& area) {
  if (area.driver_handle == 0) return {};
  // It may never have been mapped. If it still is, freeing it fails.
  std::ignore =
      change_mapping(file, AMDKFD_IOC_UNMAP_MEMORY_FROM_GPU, area.driver_handle, {gpu.id});
  return free_in_driver(file, area.driver_handle);
}

}  // namespace devgate::amd::guard
