// The AMD guard: GPUs, processes, memory and events.
#include <fmt/core.h>

#include "tests/unit/drivers/amd/rig.h"

namespace devgate::drivers::amd::test {
namespace {

using model::Harm;

constexpr uint32_t kPublicVram = kVram | KFD_IOC_ALLOC_MEM_FLAGS_PUBLIC;
constexpr uint32_t kMmio = KFD_IOC_ALLOC_MEM_FLAGS_MMIO_REMAP;
constexpr model::Options kOlder{.minor_version = 11};

TEST_CASE("AMD guard: no request reaches a GPU that is not granted", "[amd]") {
  Sandbox sandbox;
  Process process(sandbox);
  const std::string refused = "guard.other-gpu EINVAL";
  const uint64_t handle = process.allocate(kPageSize).handle;
  const uint64_t foreign = (uint64_t{kHidden} << 32) | low_word(handle);
  const auto drm_fd = static_cast<uint32_t>(process.render);

  CHECK(process.try_allocate(kPageSize, kGtt, kHidden) == refused);
  CHECK(process.try_allocate(kPageSize, kGtt, kGranted | 0x10000) == refused);
  CHECK(process.map(handle, std::array{kGranted, kHidden}) == refused);
  CHECK(process.map(handle, std::array{kHidden}, AMDKFD_IOC_UNMAP_MEMORY_FROM_GPU) == refused);
  CHECK(process.map(foreign) == refused);
  CHECK(process.free(foreign) == refused);
  CHECK(process.ioctl(AMDKFD_IOC_CREATE_EVENT, kfd_ioctl_create_event_args{foreign}) == refused);
  CHECK(process.try_mmap(process.kfd, mmap_offset_of(MmapType::kMmio, kHidden), kMmioBytes) ==
        refused);
  CHECK(process.try_mmap(process.kfd, mmap_offset_of(MmapType::kDoorbell, kHidden),
                         kDoorbellBytes) == refused);
  CHECK(process.ioctl(AMDKFD_IOC_ACQUIRE_VM, kfd_ioctl_acquire_vm_args{drm_fd, kHidden}) ==
        refused);
  CHECK(verdict(sandbox.gate.submit(gate::OpenRequest{"/dev/dri/renderD128", kReadWrite},
                                    process.caller)) == "gate.not-granted ENOENT");

  size_t with_the_field = 0;
  for (const policy::Ioctl& ioctl : sandbox.loaded.policy().profile.ioctls) {
    const auto field = std::ranges::find(ioctl.fields, "gpu_id", &policy::Field::name);
    if (field == ioctl.fields.end() || !ioctl.descriptors.empty() ||
        ioctl.request == AMDKFD_IOC_ALLOC_MEMORY_OF_GPU)
      continue;
    CAPTURE(ioctl.name);
    std::array<std::byte, 128> argument{};
    field->store(argument, kHidden);
    CHECK(process.ioctl(ioctl.request, argument) == refused);
    ++with_the_field;
  }
  CHECK(with_the_field == 7);
  CHECK(model::test::calls_naming(sandbox.journal(), kHidden) == 0);
  CHECK(process.ioctl(AMDKFD_IOC_GET_CLOCK_COUNTERS, kfd_ioctl_get_clock_counters_args{}) == "ok");
}

TEST_CASE("AMD guard: a GPU is acquired with its own render node whichever is named", "[amd]") {
  Sandbox sandbox;
  sandbox.grant_both();
  Process process(sandbox);
  const uint32_t other = model::test::kGpu0;
  CHECK(process.try_allocate(kPageSize, kGtt, other) == "driver ENODEV");
  for (int time = 0; time < 2; ++time) {
    CHECK(process.ioctl(AMDKFD_IOC_ACQUIRE_VM,
                        kfd_ioctl_acquire_vm_args{static_cast<uint32_t>(process.render), other}) ==
          "ok");
  }
  REQUIRE(process.try_allocate(kPageSize, kGtt, other) == "ok");
  CHECK(process.try_mmap(process.render, process.latest.mmap_offset, kPageSize) == "ok");
  CHECK(sandbox.journal().count_of(Harm::kForeignVm) == 0);
}

TEST_CASE("AMD guard: an older driver's VRAM can be reserved but not mapped", "[amd]") {
  Sandbox sandbox("", kOlder);
  Process process(sandbox);
  const uint64_t offset = process.allocate(kPageSize, GENERATE(kVram, kPublicVram)).mmap_offset;
  CHECK(process.try_mmap(process.render, offset, kPageSize) == "guard.not-mappable EINVAL");
  CHECK(process.try_mmap(process.render, offset, kPageSize, {}) == "ok");
}

TEST_CASE("AMD guard: both lists of apertures hold the granted GPU alone", "[amd]") {
  Sandbox sandbox("", {.gpus = 9});
  Process process(sandbox);
  kfd_ioctl_get_process_apertures_args old;
  REQUIRE(process.ioctl(AMDKFD_IOC_GET_PROCESS_APERTURES, old) == "ok");
  CHECK(old.num_of_nodes == 1);
  CHECK(old.process_apertures[0].gpu_id == kGranted);
  CHECK(old.process_apertures[1].gpu_id == 0);

  for (const uint32_t room : {0U, 1U, 2U}) {
    process.caller.put(std::array<kfd_process_device_apertures, 2>{}, kBuffer);
    kfd_ioctl_get_process_apertures_new_args list{kBuffer, room};
    REQUIRE(process.ioctl(AMDKFD_IOC_GET_PROCESS_APERTURES_NEW, list) == "ok");
    const auto got = process.caller.get<std::array<kfd_process_device_apertures, 2>>(kBuffer);
    CHECK(list.num_of_nodes == 1);
    CHECK(list.kfd_process_device_apertures_ptr == kBuffer);
    CHECK(got[0].gpu_id == (room == 0 ? 0 : kGranted));
    CHECK(got[1].gpu_id == 0);
  }
}

TEST_CASE("AMD guard: a request is known by its low byte and has the caller's size", "[amd]") {
  Sandbox sandbox;
  Process process(sandbox);
  constexpr uint64_t kUntouched = 0x7777'7777'7777'7777;
  const auto version = [&](uint32_t request) {
    std::array words{kUntouched, kUntouched};
    REQUIRE(process.ioctl(request, words) == "ok");
    return words;
  };
  CHECK(version(0x0008'0001) == std::array{uint64_t{0xb'0000'0001}, kUntouched});
  CHECK(version(0x4010'aa01) == std::array{uint64_t{0xb'0000'0001}, kUntouched});
  CHECK(version(0x8004'4b01) == std::array{uint64_t{0x7777'7777'0000'0001}, kUntouched});

  // What the caller's size leaves out is zero, to the checks and to the driver alike.
  CHECK(process.ioctl(0xc020'4b16, Allocation{kGiB, kPageSize, 0, 0, kGranted, kGtt}) ==
        "guard.memory-kind EINVAL");
  CHECK(process.ioctl(0x0028'0016, Allocation{kGiB, kPageSize, 0, 0, kHidden, kGtt}) ==
        "guard.other-gpu EINVAL");
  CHECK(process.ioctl(0x3fff'1220, Allocation{}) == "svm EPERM");
  CHECK(process.ioctl(0xc040'4b00, drm_version{}, process.render) == "gate.unknown-ioctl ENOTTY");
}

TEST_CASE("AMD guard: only the requests that a runtime needs reach the driver", "[amd]") {
  const bool allowed_by_policy = GENERATE(false, true);
  Sandbox sandbox(allowed_by_policy ? R"(
[amdgpu]
remove = ["svm", "foreign-memory"]
allow.more = { reason = "A test.", ioctls = ["AMDKFD_IOC_SVM", "AMDKFD_IOC_EXPORT_DMABUF"] }
)"
                                    : "",
                  {.xnack_by_default = true});
  Process process(sandbox);
  const std::set<uint32_t> needed{0x01, 0x02, 0x03, 0x04, 0x05, 0x06, 0x07, 0x08, 0x09,
                                  0x0a, 0x0b, 0x0c, 0x11, 0x12, 0x13, 0x14, 0x15, 0x16,
                                  0x17, 0x18, 0x19, 0x1a, 0x21, 0x23, 0x25};
  const uint64_t calls = sandbox.journal().call_count;
  for (uint32_t nr = 0; nr <= 0xff; ++nr) {
    CAPTURE(nr);
    if (!needed.contains(nr)) CHECK(process.ioctl(0xc020'4b00 | nr, Allocation{}) != "ok");
    if (nr != 0x00 && nr != 0x05 && nr != 0x45)
      CHECK(process.ioctl(0xc020'6400 | nr, Allocation{}, process.render) ==
            "gate.unknown-ioctl ENOTTY");
  }
  CHECK(process.ioctl(AMDKFD_IOC_SET_XNACK_MODE, kfd_ioctl_set_xnack_mode_args{1}) ==
        "guard.xnack EPERM");
  kfd_ioctl_set_xnack_mode_args mode{-1};
  CHECK(process.ioctl(AMDKFD_IOC_SET_XNACK_MODE, mode) == "ok");
  CHECK(mode.xnack_enabled == 0);
  CHECK(process.ioctl(DRM_IOCTL_GET_CLIENT, drm_client{}, process.render) == "ok");
  CHECK(process.ioctl(AMDKFD_IOC_RUNTIME_ENABLE, kfd_ioctl_runtime_enable_args{1, 3}) == "ok");
  CHECK(process.ioctl(DRM_IOCTL_AMDGPU_INFO,
                      drm_amdgpu_info{kBuffer, 4, AMDGPU_INFO_READ_MMR_REG, {0x1000, 1, ~0U}},
                      process.render) == "name-queries EINVAL");
  CHECK(sandbox.journal().call_count == calls);

  process.create_queue();  // which is harm while XNACK is on
  CHECK(sandbox.journal().harm_count == 0);
}

TEST_CASE("AMD guard: VRAM and GTT each have a quota for the whole sandbox", "[amd]") {
  Sandbox sandbox("amdgpu.quota = { vram_bytes = '4 GiB', gtt_bytes = '4 GiB' }");
  Process first(sandbox);
  Process second(sandbox);
  const uint64_t vram = first.allocate(3 * kGiB, kVram).handle;
  const uint64_t gtt = first.allocate(3 * kGiB, kGtt).handle;
  CHECK(second.available() == kGiB);
  CHECK(second.try_allocate(2 * kGiB, kVram) == "quota.vram-bytes ENOMEM");
  CHECK(second.try_allocate(kGiB + 1, kGtt) == "quota.gtt-bytes ENOMEM");
  CHECK(second.try_allocate(kPageSize, kVram | kGtt) == "guard.memory-kind EINVAL");
  CHECK(second.try_allocate(~uint64_t{0}, kVram) == "guard.memory-kind EINVAL");
  CHECK(second.free(vram) == "guard.no-handle EINVAL");
  REQUIRE(first.free(vram) == "ok");
  CHECK(first.free(vram) == "guard.no-handle EINVAL");
  CHECK(second.try_allocate(2 * kGiB, kVram) == "ok");
  CHECK(second.try_allocate(2 * kGiB, kGtt) == "quota.gtt-bytes ENOMEM");
  REQUIRE(first.free(gtt) == "ok");
  CHECK(second.try_allocate(2 * kGiB, kGtt) == "ok");
}

TEST_CASE("AMD guard: its quotas follow a revision", "[amd]") {
  Sandbox sandbox;
  Process process(sandbox);
  process.allocate(kGiB, kVram);
  for (const uint64_t quota : {3 * kGiB, kMiB}) {
    const auto catalog =
        devgate::test::load(Sandbox::sources(fmt::format("amdgpu.quota.vram_bytes = {}", quota)));
    REQUIRE(sandbox.gate.revise(*catalog, "").has_value());
    CHECK(process.available() == quota - std::min(quota, kGiB));
  }
  CHECK(process.try_allocate(kPageSize, kVram) == "quota.vram-bytes ENOMEM");
}

TEST_CASE("AMD guard: freed memory stays charged while it is mapped", "[amd]") {
  const auto [flags, options] =
      GENERATE(std::pair{kPublicVram, model::Options{}}, std::pair{kVram, model::Options{}},
               std::pair{kGtt, model::Options{}}, std::pair{kGtt, kOlder});
  Sandbox sandbox("amdgpu.quota = { vram_bytes = '4 MiB', gtt_bytes = '4 MiB' }", options);
  Process process(sandbox);
  std::vector<os::Mapping> kept;
  while (kept.size() < 10 && process.try_allocate(kMiB, flags) == "ok") {
    kept.push_back(process.mmap(process.render, process.latest.mmap_offset, kMiB));
    REQUIRE(process.free(process.latest.handle) == "ok");
    CHECK(process.try_mmap(process.render, process.latest.mmap_offset, kMiB) ==
          "guard.not-mappable EINVAL");
  }
  CHECK(kept.size() == 4);

  // A mapping that is still being made counts too.
  kept.pop_back();
  const Allocation last = process.allocate(kMiB, flags);
  REQUIRE(process.try_mmap(process.render, last.mmap_offset, kMiB) == "ok");
  REQUIRE(process.free(last.handle) == "ok");
  CHECK(process.try_allocate(kMiB, flags) != "ok");
  process.caller.plans.clear();

  // So does one that outlives its process, as a forked child's does.
  kept.push_back(process.mmap(process.render, process.allocate(kMiB, flags).mmap_offset, kMiB));
  process.exit();
  Process next(sandbox);
  CHECK(next.try_allocate(kPageSize, flags) != "ok");
  kept.clear();
  CHECK(next.try_allocate(4 * kMiB, flags) == "ok");
}

TEST_CASE("AMD guard: a mapping shows one buffer of its own process", "[amd]") {
  Sandbox sandbox;
  Process process(sandbox);
  const uint64_t offset = process.allocate(2 * kPageSize).mmap_offset;
  const uint64_t read_only = process.allocate(kPageSize, KFD_IOC_ALLOC_MEM_FLAGS_GTT).mmap_offset;
  const uint64_t for_gpu = process.allocate(kPageSize, kVram).mmap_offset;
  process.mmap(process.render, offset, 2 * kPageSize).bytes()[kPageSize] = std::byte{7};
  CHECK(process.mmap(process.render, offset + kPageSize, kPageSize).bytes()[0] == std::byte{7});
  CHECK(process.try_mmap(process.render, offset, 3 * kPageSize) == "guard.not-mappable EINVAL");
  CHECK(process.try_mmap(process.render, read_only, kPageSize) == "guard.not-mappable EACCES");
  CHECK(process.try_mmap(process.render, read_only, kPageSize, kRead) == "ok");
  CHECK(process.mmap(process.render, for_gpu, kPageSize).bytes()[0] == std::byte{0});

  CHECK(process.try_mmap(process.render, for_gpu, kPageSize, {}) == "ok");
  CHECK(process.caller.plans.back().pages.empty());
  gate::MapRequest reservation{.file = process.caller.files.at(process.render),
                               .offset = for_gpu,
                               .length = kPageSize,
                               .direct = true,
                               .shared = false};
  CHECK(process.submit(reservation) == "ok");
  CHECK(process.caller.plans.back().pages.empty());
  reservation.access = kRead;
  CHECK(process.submit(reservation) == "gate.malformed EINVAL");

  Process other(sandbox);
  CHECK(other.try_mmap(other.render, offset, kPageSize) == "guard.not-mappable EINVAL");
  other.caller.files[0] = process.caller.files.at(process.render);
  CHECK(other.try_mmap(0, offset, kPageSize) == "gate.other-process EBADF");
  CHECK(other.submit(gate::TransferRequest{other.caller.files[0], false, offset, 8, kBuffer}) ==
        "gate.other-process EBADF");
  CHECK(other.ioctl(AMDKFD_IOC_ACQUIRE_VM, kfd_ioctl_acquire_vm_args{0, kGranted}) ==
        "gate.bad-descriptor EINVAL");
}

TEST_CASE("AMD guard: a context lasts as long as its process and no longer", "[amd]") {
  Sandbox sandbox("amdgpu.quota = { vram_bytes = '1 GiB', queues = 1, events = 1 }");
  CHECK(sandbox.journal().contexts == 0);
  for (int round = 0; round < 2; ++round) {
    Process process(sandbox);
    CHECK(sandbox.journal().contexts == 1);
    const uint64_t handle = process.allocate(kGiB, kVram).handle;
    process.create_queue();
    CHECK(process.ioctl(AMDKFD_IOC_CREATE_EVENT, kfd_ioctl_create_event_args{}) == "ok");
    process.caller.files.erase(process.kfd);
    process.kfd = process.open("/dev/kfd");
    CHECK(process.map(handle) == "ok");
    process.exit();
  }
  CHECK(model::test::eventually([&] { return sandbox.journal().contexts == 0; }));
  CHECK(sandbox.journal().vram_bytes == std::vector<uint64_t>{0, 0});
}

TEST_CASE("AMD guard: buffers and events are counted", "[amd]") {
  Sandbox sandbox("amdgpu.quota = { buffers = 1, events = 1 }");
  Process process(sandbox);
  sandbox.failing = AMDKFD_IOC_EXPORT_DMABUF;
  CHECK(process.try_allocate(kPageSize, kGtt) == "driver EIO");
  CHECK(sandbox.journal().gtt_bytes == 0);
  sandbox.failing = 0;
  process.allocate(kPageSize);
  CHECK(process.try_allocate(kPageSize, kGtt) == "quota.buffers ENOMEM");

  kfd_ioctl_create_event_args event{.event_type = KFD_IOC_EVENT_MEMORY};
  REQUIRE(process.ioctl(AMDKFD_IOC_CREATE_EVENT, event) == "ok");
  CHECK(process.ioctl(AMDKFD_IOC_CREATE_EVENT, kfd_ioctl_create_event_args{}) ==
        "quota.events ENOSPC");
  REQUIRE(process.ioctl(AMDKFD_IOC_DESTROY_EVENT, kfd_ioctl_destroy_event_args{event.event_id}) ==
          "ok");
  CHECK(process.ioctl(AMDKFD_IOC_CREATE_EVENT, kfd_ioctl_create_event_args{}) == "ok");
}

TEST_CASE("AMD guard: the event page is 32 KiB of GTT and is set once", "[amd]") {
  Sandbox sandbox("", GENERATE(model::Options{}, kOlder));
  Process process(sandbox);
  const auto name = [&](uint64_t size, uint32_t flags) {
    const uint64_t handle = process.allocate(size, flags).handle;
    REQUIRE(process.map(handle) == "ok");
    return process.ioctl(AMDKFD_IOC_CREATE_EVENT, kfd_ioctl_create_event_args{handle});
  };
  const std::string refused = "guard.event-page EINVAL";
  CHECK(name(4096, kGtt) == refused);
  CHECK(name(32768, kGtt | KFD_IOC_ALLOC_MEM_FLAGS_AQL_QUEUE_MEM) == refused);
  CHECK(name(32768, kVram) == refused);
  CHECK(name(32768, kGtt) == "ok");
  CHECK(name(32768, kGtt) == refused);
  CHECK(sandbox.journal().count_of(Harm::kEventPageOverrun) == 0);
}

TEST_CASE("AMD guard: the flush page is one blank page", "[amd]") {
  SECTION("a host with larger pages") {
    Sandbox sandbox("", {.page_size = 65536});
    CHECK(Process(sandbox).try_allocate(65536, kMmio) == "guard.memory-kind EINVAL");
    CHECK(sandbox.journal().count_of(Harm::kWideMmioPage) == 0);
  }
  SECTION("a longer mapping") {
    Sandbox sandbox;
    Process process(sandbox);
    const uint64_t offset = process.allocate(kMmioBytes, kMmio).mmap_offset;
    const uint64_t calls = sandbox.journal().call_count;
    CHECK(process.try_mmap(process.kfd, offset, 8192) == "guard.not-mappable EINVAL");
    process.mmap(process.kfd, offset, kMmioBytes).bytes()[0] = std::byte{1};
    CHECK(sandbox.journal().call_count == calls);
    CHECK(process.try_mmap(process.kfd, mmap_offset_of(MmapType::kEvents, 0), 32768) ==
          "gate.no-window EINVAL");
    CHECK(process.try_allocate(4096, KFD_IOC_ALLOC_MEM_FLAGS_DOORBELL) ==
          "guard.memory-kind EINVAL");
  }
}

TEST_CASE("AMD guard: a rule can pin memory only where the GPU is to see it", "[amd]") {
  Sandbox sandbox("amdgpu.guard.in-place = { check = 'same-address', reason = 'A test.' }");
  Process process(sandbox);
  const auto pin = [&](uint64_t va_addr, uint64_t address) {
    return process.ioctl(
        AMDKFD_IOC_ALLOC_MEMORY_OF_GPU,
        Allocation{va_addr, 2 * kPageSize, 0, address, kGranted, model::test::kUserptr});
  };
  CHECK(pin(kGiB, devgate::test::kRam) == "in-place EPERM");
  CHECK(pin(-kPageSize, -kPageSize) == "gate.bad-address EFAULT");
  CHECK(process.caller.shared.empty());
  CHECK(process.try_allocate(kPageSize, kGtt | 1U << 10) == "known-memory-flags EINVAL");
}

}  // namespace
}  // namespace devgate::drivers::amd::test
