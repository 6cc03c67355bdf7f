// An AMD GPU. No case makes a queue, so nothing runs on it.
#include <fmt/core.h>

#include "drivers/amd/common/abi.h"
#include "drivers/amd/guard/rules.h"
#include "drivers/selftest/suite.h"

namespace devgate::drivers::amd {
namespace {

using namespace selftest;

using Allocation = kfd_ioctl_alloc_memory_of_gpu_args;

constexpr const char* kKfd = "kfd";
constexpr const char* kRender = "render";

uint32_t gpu_id_of(const Fixture& fixture) {
  const auto agent = fixture.platform().agent(0);
  return agent ? agent->gpu_id : 0;
}

Allocation allocation_of(const Fixture& fixture, uint32_t flags, uint64_t size) {
  return {.va_addr = uint64_t{1} << 32,
          .size = size,
          .gpu_id = gpu_id_of(fixture),
          .flags = flags | KFD_IOC_ALLOC_MEM_FLAGS_WRITABLE};
}

Outcome<> open_gpu(Fixture& fixture) {
  TRY(fixture.open(kKfd));
  TRY(fixture.open(kRender));
  const auto render = static_cast<uint32_t>(fixture.file(kRender).number());
  TRY(fixture.call(kKfd, AMDKFD_IOC_ACQUIRE_VM,
                   kfd_ioctl_acquire_vm_args{render, gpu_id_of(fixture)}));
  return {};
}

CaseResult query_version(Fixture& fixture) {
  const auto [first, second] =
      TRY(fixture.call(kKfd, AMDKFD_IOC_GET_VERSION, kfd_ioctl_get_version_args{}));
  std::string remark = fmt::format("a sandbox is told ABI {}.{}", first, second);
  if (first != KFD_IOCTL_MAJOR_VERSION) return failed(remark);
  return remark;
}

CaseResult use_gtt(Fixture& fixture) {
  const Allocation buffer =
      TRY(fixture.call(kKfd, AMDKFD_IOC_ALLOC_MEMORY_OF_GPU,
                       allocation_of(fixture, KFD_IOC_ALLOC_MEM_FLAGS_GTT, kPageSize)));
  const auto memory = TRY(memory_in(fixture.file(kRender), buffer.mmap_offset, kPageSize, "GTT"));
  CaseResult finding = leave_marker(*memory, random_marker());
  TRY(fixture.call(kKfd, AMDKFD_IOC_FREE_MEMORY_OF_GPU,
                   kfd_ioctl_free_memory_of_gpu_args{buffer.handle}));
  return finding;
}

// A sandbox is told one version whatever the driver's is, so only an attempt shows this.
bool can_map(const client::Device& render, uint64_t offset) {
  const auto region = render.region(offset, kPageSize);
  if (!region.status().ok()) return region.status().rule() != guard::kNotMappable.id;
  return region->load<uint64_t>(0).status().rule() != guard::kNotMappable.id;
}

// The driver chooses the pages. On an idle GPU, two buffers this large are likely to share some.
FoundMemory vram(Fixture& fixture) {
  constexpr uint64_t kSize = uint64_t{8} << 20;
  Allocation buffer =
      allocation_of(fixture, KFD_IOC_ALLOC_MEM_FLAGS_VRAM | KFD_IOC_ALLOC_MEM_FLAGS_PUBLIC, kSize);
  const client::Status status =
      fixture.file(kKfd).ioctl(AMDKFD_IOC_ALLOC_MEMORY_OF_GPU, bytes_of(buffer)).status();
  if (status.code() == EINVAL && status.rule().empty())
    return skipped("the driver gives no VRAM that the host can see, as with a small BAR");
  TRY(check(status, "allocating VRAM"));
  if (!can_map(fixture.file(kRender), buffer.mmap_offset))
    return skipped("before ABI 1.12, a sandbox cannot map VRAM");
  return memory_in(fixture.file(kRender), buffer.mmap_offset, kSize, "newly allocated VRAM");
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

}  // namespace devgate::drivers::amd
