#include "drivers/amd/guard/save_area.h"

#include <fmt/core.h>

#include "drivers/amd/guard/memory.h"
#include "drivers/amd/guard/process.h"

namespace devgate::drivers::amd::guard {
namespace {

// Save areas go at GPU addresses that runtimes leave free: runtimes reuse their CPU addresses on
// the GPU, and have nothing there.
constexpr uint64_t kFirstAddress = uint64_t{1} << 45;
constexpr uint64_t kSpacing = uint64_t{1} << 32;

struct Sizes {
  uint64_t ctl_stack_size = 0;  // for each XCC, like cwsr_size
  uint64_t cwsr_size = 0;
  uint64_t whole = 0;
};

uint64_t whole_pages(uint64_t bytes) { return page_floor(bytes + kPageSize - 1); }

uint64_t vector_register_bytes(uint64_t gfx) {
  if (gfx == 90008 || gfx == 90010 || gfx / 100 == 904) return 0x8'0000;
  return gfx == 110000 || gfx == 110001 ? 0x6'0000 : 0x4'0000;
}

// Computes the sizes as Linux 6.12 does in kfd_queue.c, unless the topology states them. The
// topology's numbers are small, so nothing overflows.
Sizes sizes_for(const Gpu& gpu) {
  constexpr uint64_t kFirstRdna = 100100;
  constexpr uint64_t kOtherBytesPerUnit = 0x1'5000;  // scalar and hardware registers, and LDS
  constexpr uint64_t kStackOverhead = 48;
  constexpr uint64_t kLargestGfx10Stack = 0x7000;
  constexpr uint64_t kDebuggerBytesPerWave = 32;
  const auto stated = [&](const std::string& key, uint64_t otherwise) {
    return gpu.property(key) == 0 ? otherwise : gpu.property(key);
  };
  const uint64_t gfx = gpu.property("gfx_target_version");
  const uint64_t xccs = stated("num_xcc", 1);
  const uint64_t units = gpu.property("simd_count") / stated("simd_per_cu", 1) / xccs;
  const uint64_t engines = gpu.property("array_count") / stated("simd_arrays_per_engine", 1) / xccs;
  const uint64_t waves = gfx < kFirstRdna ? std::min(units * 40, engines * 512) : units * 32;
  uint64_t stack = whole_pages(kStackOverhead + (waves * (gfx < kFirstRdna ? 8 : 12)));
  if (gfx / 10000 == 10) stack = std::min(stack, kLargestGfx10Stack);
  const uint64_t area = stated(
      "cwsr_size", stack + whole_pages(units * (vector_register_bytes(gfx) + kOtherBytesPerUnit)));
  return {stated("ctl_stack_size", stack), area,
          whole_pages((area + (waves * kDebuggerBytesPerWave)) * xccs)};
}

}  // namespace

// An older driver pins as much kernel memory as the caller asks for, and does not check that the
// stack is large enough.
Checked<> check_control_stack(const Call& call, const Gpu& gpu, uint32_t ctl_stack_size) {
  constexpr uint32_t kMinorThatChecks = 17;
  const uint64_t wanted = sizes_for(gpu).ctl_stack_size;
  if (TRY(driver_minor(call)) >= kMinorThatChecks || ctl_stack_size == wanted) return {};
  return refuse(kControlStack,
                fmt::format("ctl_stack_size={:#x} is not {:#x}", ctl_stack_size, wanted));
}

Checked<SaveArea> plan_save_area(const Call& call, const Gpu& gpu) {
  std::set<uint64_t> taken;
  for (const auto& [id, queue] : call.context.queues) {
    if (queue->save_area) taken.insert(queue->save_area->address);
  }
  uint64_t address = kFirstAddress;
  while (taken.contains(address)) address += kSpacing;
  return SaveArea{address, 0, TRY(call.resources.gtt_bytes().take(sizes_for(gpu).whole))};
}

SysResult<> make_save_area(DriverFile& file, const Gpu& gpu, SaveArea& area,
                           kfd_ioctl_create_queue_args& request) {
  const Sizes sizes = sizes_for(gpu);
  const kfd_ioctl_alloc_memory_of_gpu_args buffer{
      .va_addr = area.address,
      .size = sizes.whole,
      .gpu_id = gpu.id,
      .flags = KFD_IOC_ALLOC_MEM_FLAGS_GTT | KFD_IOC_ALLOC_MEM_FLAGS_WRITABLE |
               KFD_IOC_ALLOC_MEM_FLAGS_EXECUTABLE | KFD_IOC_ALLOC_MEM_FLAGS_COHERENT};
  area.driver_handle = TRY(call_driver(file, AMDKFD_IOC_ALLOC_MEMORY_OF_GPU, buffer)).handle;
  request.ctx_save_restore_address = area.address;
  request.ctx_save_restore_size = static_cast<uint32_t>(sizes.cwsr_size);
  request.ctl_stack_size = static_cast<uint32_t>(sizes.ctl_stack_size);
  return change_mapping(file, AMDKFD_IOC_MAP_MEMORY_TO_GPU, area.driver_handle, {gpu.id});
}

SysResult<> free_save_area(DriverFile& file, const Gpu& gpu, const SaveArea& area) {
  if (area.driver_handle == 0) return {};
  // Unmapping may fail because the area was never mapped. If it is still mapped, the free fails.
  std::ignore =
      change_mapping(file, AMDKFD_IOC_UNMAP_MEMORY_FROM_GPU, area.driver_handle, {gpu.id});
  return free_in_driver(file, area.driver_handle);
}

}  // namespace devgate::drivers::amd::guard
