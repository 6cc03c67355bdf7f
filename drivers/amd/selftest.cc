// An AMD GPU. No case makes a queue, so nothing runs on it.
#include <fmt/core.h>

#include "drivers/amd/abi.h"
#include "drivers/selftest/suite.h"

namespace devgate::amd {
namespace {

using namespace selftest;

using Allocation = kfd_ioctl_alloc_memory_of_gpu_args;

constexpr const char* kKfd = "kfd";
constexpr const char* kRender = "render";

uint32_t gpu_id_of(const Bench& bench) {
  const auto agent = bench.platform().agent(0);
  return agent ? agent->gpu_id : 0;
}

Allocation allocation_of(const Bench& bench, uint32_t flags, uint64_t size) {
  return {.va_addr = uint64_t{1} << 32,
          .size = size,
          .gpu_id = gpu_id_of(bench),
          .flags = flags | KFD_IOC_ALLOC_MEM_FLAGS_WRITABLE};
}

Outcome<> open_gpu(Bench& bench) {
  TRY(bench.open(kKfd));
  TRY(bench.open(kRender));
  const auto render = static_cast<uint32_t>(bench.file(kRender).number());
  TRY(bench.call(kKfd, AMDKFD_IOC_ACQUIRE_VM, kfd_ioctl_acquire_vm_args{render, gpu_id_of(bench)}));
  return {};
}

Outcome<kfd_ioctl_get_version_args> version_of(Bench& bench) {
  return bench.call(kKfd, AMDKFD_IOC_GET_VERSION, kfd_ioctl_get_version_args{});
}

Finding query_version(Bench& bench) {
  const auto [first, second] = TRY(version_of(bench));
  std::string remark = fmt::format("the driver's ABI is {}.{}", first, second);
  if (first != KFD_IOCTL_MAJOR_VERSION) return failed(remark);
  return remark;
}

Finding use_gtt(Bench& bench) {
  const Allocation buffer =
      TRY(bench.call(kKfd, AMDKFD_IOC_ALLOC_MEMORY_OF_GPU,
                     allocation_of(bench, KFD_IOC_ALLOC_MEM_FLAGS_GTT, kPageSize)));
  const auto memory = TRY(memory_in(bench.file(kRender), buffer.mmap_offset, kPageSize, "GTT"));
  Finding finding = leave_marker(*memory, random_marker());
  TRY(bench.call(kKfd, AMDKFD_IOC_FREE_MEMORY_OF_GPU,
                 kfd_ioctl_free_memory_of_gpu_args{buffer.handle}));
  return finding;
}

// The driver chooses the pages. On an idle GPU, two buffers this large are likely to share some.
FoundMemory vram(Bench& bench) {
  constexpr uint64_t kSize = uint64_t{8} << 20;
  if (TRY(version_of(bench)).minor_version < kMinorWithDmabufExport)
    return skipped("before ABI 1.12, a sandbox cannot map VRAM");
  Allocation buffer =
      allocation_of(bench, KFD_IOC_ALLOC_MEM_FLAGS_VRAM | KFD_IOC_ALLOC_MEM_FLAGS_PUBLIC, kSize);
  const client::Status status =
      bench.file(kKfd).ioctl(AMDKFD_IOC_ALLOC_MEMORY_OF_GPU, bytes_of(buffer)).status();
  if (status.code() == EINVAL && status.rule().empty())
    return skipped("the driver gives no VRAM that the host can see, as with a small BAR");
  TRY(check(status, "allocating VRAM"));
  return memory_in(bench.file(kRender), buffer.mmap_offset, kSize, "newly allocated VRAM");
}

}  // namespace

std::vector<Suite> self_tests() {
  return {{"amdgpu",
           &open_gpu,
           {{"version", &query_version}, {"gtt", &use_gtt}},
           {{"smi-events", {"AMDKFD_IOC_SMI_EVENTS"}},
            {"unknown-memory-flag", {"AMDKFD_IOC_ALLOC_MEMORY_OF_GPU", "flags=0x100", "size=0"}}},
           &vram}};
}

}  // namespace devgate::amd
