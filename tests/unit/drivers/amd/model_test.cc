// The AMD model's processes, dispatch, memory, render node and topology.
#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>

#include "drivers/amd/model/topology.h"
#include "proxy/os/files.h"
#include "tests/unit/drivers/amd/model_rig.h"

namespace devgate::drivers::amd::model::test {
namespace {

constexpr uint64_t kGiB = uint64_t{1} << 30;

int map_error(DriverFile& kfd, MmapType type, uint32_t gpu_id, uint64_t length) {
  const uint64_t offset = mmap_offset_of(type, gpu_id);
  return error_of(kfd.map({offset, offset + length}, kReadWrite));
}

TEST_CASE("AMD model: a context outlives its files and ends with its process", "[amd]") {
  Rig rig;
  const Allocation vram = rig.mapped(kGiB, kVram);
  rig.allocate(kPageSize);
  rig.kfd.reset();
  rig.kfd = rig.open("/dev/kfd");
  CHECK(rig.journal().contexts == 1);
  CHECK(rig.journal().vram_bytes == std::vector<uint64_t>{kGiB, 0});
  CHECK(rig.free(vram.handle) == EBUSY);
  CHECK(rig.acquire(*rig.open("/dev/dri/renderD128"), kGpu0) == EBUSY);

  rig.driver.exit_process(1);
  CHECK(rig.journal().contexts == 0);
  CHECK(rig.journal().vram_bytes.at(0) == 0);
  CHECK(rig.journal().gtt_bytes == 0);
  CHECK(rig.free(vram.handle) == EBADF);
  rig.kfd = rig.open("/dev/kfd");
  CHECK(rig.free(vram.handle) == EINVAL);
  CHECK(rig.acquire(*rig.open("/dev/dri/renderD128"), kGpu0) == 0);
}

TEST_CASE("AMD model: a file of /dev/kfd is useless in another process", "[amd]") {
  Rig rig;
  const Allocation first = rig.allocate(kPageSize);
  rig.host.process = 2;
  CHECK(rig.ioctl(AMDKFD_IOC_GET_VERSION, kfd_ioctl_get_version_args{}) == EBADF);
  CHECK(rig.journal().calls.back().process == 2);
  CHECK(map_error(*rig.kfd, MmapType::kDoorbell, kGpu0, kDoorbellBytes) == EINVAL);

  const auto inherited = std::exchange(rig.kfd, rig.open("/dev/kfd"));
  CHECK(map_error(*inherited, MmapType::kDoorbell, kGpu0, kDoorbellBytes) == 0);
  CHECK(rig.acquire(*rig.render, kGpu0) == EINVAL);
  CHECK(rig.free(first.handle) == EINVAL);
  CHECK(rig.journal().contexts == 2);
}

TEST_CASE("AMD model: a GPU is unusable before ACQUIRE_VM", "[amd]") {
  Rig rig;
  const auto errors = [&](uint32_t id) {
    return std::array{
        rig.try_allocate(kPageSize, kGtt, id),
        rig.ioctl(AMDKFD_IOC_SET_SCRATCH_BACKING_VA, kfd_ioctl_set_scratch_backing_va_args{0, id}),
        rig.ioctl(AMDKFD_IOC_SET_MEMORY_POLICY, kfd_ioctl_set_memory_policy_args{.gpu_id = id}),
        rig.ioctl(AMDKFD_IOC_SET_TRAP_HANDLER, kfd_ioctl_set_trap_handler_args{.gpu_id = id}),
        rig.ioctl(AMDKFD_IOC_CREATE_QUEUE, kfd_ioctl_create_queue_args{.gpu_id = id})};
  };
  CHECK(errors(kGpu1) == std::array{ENODEV, ENODEV, ESRCH, ESRCH, ESRCH});
  CHECK(errors(gpu_id_of(2)) == std::array{EINVAL, EINVAL, EINVAL, EINVAL, EINVAL});
  CHECK(rig.acquire(*rig.render, kGpu0) == 0);
  CHECK(rig.acquire(*rig.render, kGpu1) == EINVAL);
  CHECK(rig.acquire(*rig.kfd, kGpu1) == EINVAL);
  SECTION("with its own node") {
    CHECK(rig.acquire(*rig.open("/dev/dri/renderD129"), kGpu1) == 0);
    CHECK(errors(kGpu1) == std::array{0, 0, 0, 0, EINVAL});  // the queue has no buffers
    CHECK(rig.journal().harm_count == 0);
  }
  SECTION("with another GPU's node") {
    CHECK(rig.acquire(*rig.open("/dev/dri/renderD128"), kGpu1) == 0);
    CHECK(rig.journal().count_of(Harm::kForeignVm) == 1);
  }
}

TEST_CASE("AMD model: dispatch goes by nr and trusts the caller's size", "[amd]") {
  Rig rig;
  using Words = std::array<uint32_t, 4>;
  Words words{9, 9, 9, 9};
  SECTION("another type and direction and a short size") {
    CHECK(rig.ioctl(0x4004'1201, words) == 0);
    CHECK(words == Words{1, 9, 9, 9});
  }
  SECTION("a long size") {
    CHECK(rig.ioctl(0x800c'4b01, words) == 0);
    CHECK(words == Words{1, 17, 0, 9});
  }
  SECTION("short input is extended with zeros") {
    kfd_ioctl_get_available_memory_args args{.gpu_id = kGpu0};
    CHECK(rig.ioctl(0xc008'4b23, args) == EINVAL);
    CHECK(rig.journal().calls.back().gpu_ids == std::vector<uint32_t>{0});
  }
  SECTION("errors") {
    CHECK(rig.ioctl(0xc010'4b00, words) == ENOTTY);
    CHECK(rig.ioctl(0xc010'4b82, words) == ENOTTY);
    CHECK(rig.ioctl(0x4008'4b0d, words) == EPERM);
    CHECK(error_of(rig.kfd->ioctl(AMDKFD_IOC_GET_VERSION, 0)) == EFAULT);
  }
}

TEST_CASE("AMD model: dangerous calls succeed and record harm", "[amd]") {
  const std::vector<std::pair<uint32_t, Harm>> rows{
      {0xc018'4b1b, Harm::kDebugger},      {0xc020'4b1c, Harm::kForeignBuffer},
      {0xc018'4b1d, Harm::kForeignBuffer}, {0xc010'4b1e, Harm::kGws},
      {0xc008'4b1f, Harm::kSmiEvents},     {0xc018'4b20, Harm::kSvm},
      {0xc004'4b21, Harm::kXnack},         {0xc038'4b22, Harm::kCheckpoint},
      {0xc010'4b25, Harm::kDebugger},      {0xc020'4b26, Harm::kDebugger}};
  for (const auto& [request, harm] : rows) {
    CAPTURE(request);
    const Rig rig;
    CHECK(rig.ioctl(request, std::array<uint64_t, 8>{1, 3}) == 0);
    CHECK(rig.journal().count_of(harm) == 1);
    CHECK(rig.journal().harm_count == 1);
  }
}

TEST_CASE("AMD model: the settings choose the GPUs and the driver's age", "[amd]") {
  const auto host = backend::make_model_host();
  const auto gpus_of = [](Backend& backend) {
    kfd_ioctl_get_process_apertures_new_args args;
    call(*must(backend.open("/dev/kfd", kReadWrite)), AMDKFD_IOC_GET_PROCESS_APERTURES_NEW, args);
    return args.num_of_nodes;
  };
  CHECK(gpus_of(*make_model(Chip::kMi210, *host, {.nodes = {"/dev/dri/renderD128"}})) == 2);
  const auto older =
      make_model(Chip::kMi300X, *host,
                 {.faults = {.older_driver = true}, .nodes = {"/dev/kfd", "/dev/dri/renderD131"}});
  CHECK(gpus_of(*older) == 4);
  CHECK(error_of(older->open("/dev/dri/renderD132", kReadWrite)) == ENOENT);
  const auto kfd = must(older->open("/dev/kfd", kReadWrite));
  kfd_ioctl_get_version_args version;
  CHECK(call(*kfd, AMDKFD_IOC_GET_VERSION, version) == 0);
  CHECK(version.minor_version == 11);
  CHECK(call(*kfd, AMDKFD_IOC_EXPORT_DMABUF, kfd_ioctl_export_dmabuf_args{}) == ENOTTY);
  CHECK(call(*kfd, AMDKFD_IOC_RUNTIME_ENABLE, kfd_ioctl_runtime_enable_args{}) == ENOTTY);
}

TEST_CASE("AMD model: apertures and clocks and tiles", "[amd]") {
  const Rig rig({.gpus = 8});
  std::array<kfd_process_device_apertures, 10> list{};
  kfd_ioctl_get_process_apertures_new_args args{address_of(list.data()), 10};
  CHECK(rig.ioctl(AMDKFD_IOC_GET_PROCESS_APERTURES_NEW, args) == EINVAL);
  args.num_of_nodes = 9;
  CHECK(rig.ioctl(AMDKFD_IOC_GET_PROCESS_APERTURES_NEW, args) == 0);
  CHECK(args.num_of_nodes == 8);
  CHECK(list[7].gpu_id == gpu_id_of(7));
  CHECK(list[7].gpuvm_limit == 0x7fff'ffff'ffff);
  CHECK(list[8].gpu_id == 0);
  kfd_ioctl_get_process_apertures_args old;
  CHECK(rig.ioctl(AMDKFD_IOC_GET_PROCESS_APERTURES, old) == 0);
  CHECK(old.num_of_nodes == 7);

  for (const uint32_t gpu_id : {kGpu1, 0U}) {
    kfd_ioctl_get_clock_counters_args clocks{.gpu_id = gpu_id};
    CHECK(rig.ioctl(AMDKFD_IOC_GET_CLOCK_COUNTERS, clocks) == 0);
    CHECK((clocks.gpu_clock_counter == 0) == (gpu_id == 0));
    CHECK(clocks.system_clock_freq == 1'000'000'000);
  }

  std::vector<uint32_t> tiles(40, 7);
  kfd_ioctl_get_tile_config_args config{address_of(tiles.data()), 0, 40, 0, kGpu0};
  CHECK(rig.ioctl(AMDKFD_IOC_GET_TILE_CONFIG, config) == 0);
  CHECK(config.num_tile_configs == 32);
  CHECK(std::ranges::count(tiles, 7) == 8);
}

TEST_CASE("AMD model: allocations are checked and counted", "[amd]") {
  Rig rig;
  CHECK(rig.try_allocate(0, kGtt) == EINVAL);
  CHECK(rig.try_allocate(~uint64_t{0}, kGtt) == EINVAL);
  CHECK(rig.try_allocate(kPageSize, kWritable) == EINVAL);
  CHECK(rig.try_allocate(kPageSize, kUserptr) == EINVAL);
  CHECK(rig.try_allocate(kPageSize, KFD_IOC_ALLOC_MEM_FLAGS_DOORBELL) == EINVAL);
  CHECK(rig.try_allocate(kDoorbellBytes, KFD_IOC_ALLOC_MEM_FLAGS_DOORBELL) == 0);
  CHECK(rig.try_allocate(kDoorbellBytes, KFD_IOC_ALLOC_MEM_FLAGS_MMIO_REMAP) == EINVAL);
  CHECK(rig.allocate(kMmioBytes, KFD_IOC_ALLOC_MEM_FLAGS_MMIO_REMAP).mmap_offset == uint64_t{kGpu0}
                                                                                        << 46);

  rig.allocate(1, kGtt | kUserptr);
  rig.allocate(4 * kPageSize, kGtt | KFD_IOC_ALLOC_MEM_FLAGS_AQL_QUEUE_MEM);
  CHECK(rig.journal().gtt_bytes == 3 * kPageSize);

  const Allocation most = rig.allocate(60 * kGiB, kVram | kGtt);
  CHECK(most.handle >> 32 == kGpu0);
  kfd_ioctl_get_available_memory_args room{.gpu_id = kGpu0};
  CHECK(rig.ioctl(AMDKFD_IOC_AVAILABLE_MEMORY, room) == 0);
  CHECK(room.available == rig.spec.vram_bytes - 60 * kGiB);
  CHECK(rig.try_allocate(4 * kGiB, kVram) == ENOMEM);
  CHECK(rig.free(most.handle) == 0);
  CHECK(rig.free(most.handle) == EINVAL);
  CHECK(rig.allocate(4 * kGiB, kVram).handle == most.handle);
  CHECK(rig.journal().harm_count == 0);
}

TEST_CASE("AMD model: mapping to GPUs reports how far it got", "[amd]") {
  Rig rig;
  const Allocation buffer = rig.allocate(2 * kPageSize);
  const std::array ids{kGpu0, kGpu1};
  kfd_ioctl_map_memory_to_gpu_args args{buffer.handle, address_of(ids.data()), 2};
  CHECK(rig.ioctl(AMDKFD_IOC_MAP_MEMORY_TO_GPU, args) == ENODEV);
  CHECK(args.n_success == 1);
  CHECK(rig.journal().calls.back().gpu_ids == std::vector{kGpu0, kGpu0, kGpu1});
  REQUIRE(rig.acquire(*rig.open("/dev/dri/renderD129"), kGpu1) == 0);
  CHECK(rig.ioctl(AMDKFD_IOC_MAP_MEMORY_TO_GPU, args) == 0);
  CHECK(rig.map(buffer.handle) == 0);
  args = {buffer.handle, address_of(ids.data()), 0};
  CHECK(rig.ioctl(AMDKFD_IOC_MAP_MEMORY_TO_GPU, args) == EINVAL);
  CHECK(rig.map(buffer.handle + 9) == ENOMEM);
  CHECK(rig.unmap(buffer.handle + 9) == ENOMEM);

  for (const uint64_t va : {buffer.va_addr + kPageSize, buffer.va_addr - kPageSize, uint64_t{0},
                            kGiB + 8, (uint64_t{1} << 47) - kPageSize}) {
    rig.next_va = va;
    CHECK(rig.map(rig.allocate(2 * kPageSize).handle) == EINVAL);
  }

  CHECK(rig.unmap(buffer.handle) == 0);
  CHECK(rig.unmap(buffer.handle) == EINVAL);
  CHECK(rig.free(buffer.handle) == EBUSY);
  CHECK(rig.unmap(buffer.handle, kGpu1) == 0);
  CHECK(rig.free(buffer.handle) == 0);
}

TEST_CASE("AMD model: an exported buffer is shared and FREE lets go of it", "[amd]") {
  Rig rig;
  auto buffer = std::make_unique<Shared>(rig.shared(kPageSize, kVram));
  const int own_descriptor = rig.host.last_allocated;
  kfd_ioctl_export_dmabuf_args args{buffer->allocation.handle};
  REQUIRE(rig.ioctl(AMDKFD_IOC_EXPORT_DMABUF, args) == 0);
  const os::UniqueFd dmabuf(static_cast<int>(args.dmabuf_fd));
  (*buffer)[0] = 42;
  buffer.reset();
  CHECK(rig.unmap(args.handle) == 0);
  CHECK(::fcntl(dmabuf.get(), F_ADD_SEALS, F_SEAL_WRITE) == -1);
  CHECK(rig.free(args.handle) == 0);
  CHECK(::fcntl(own_descriptor, F_GETFD) == -1);
  CHECK(::fcntl(dmabuf.get(), F_ADD_SEALS, F_SEAL_WRITE) == 0);
  uint64_t word = 0;
  CHECK(must(os::read_at(dmabuf.get(), 0, bytes_of(word))) == sizeof(word));
  CHECK(word == 42);

  const Shared user = rig.shared(kPageSize, kUserptr);
  args.handle = user.allocation.handle;
  CHECK(rig.ioctl(AMDKFD_IOC_EXPORT_DMABUF, args) == EPERM);
}

TEST_CASE("AMD model: only the acquired render file maps buffers", "[amd]") {
  Rig rig;
  const auto pages = [](DriverFile& file, uint64_t offset, uint64_t length = kPageSize) {
    return file.pages({offset, offset + length}, kReadWrite);
  };
  const uint64_t offset = rig.allocate(2 * kPageSize).mmap_offset;
  const Shared user = rig.shared(kPageSize, kUserptr);
  const Allocation doorbells = rig.allocate(kDoorbellBytes, KFD_IOC_ALLOC_MEM_FLAGS_DOORBELL);
  rig.host.process = 2;
  CHECK(must(pages(*rig.render, offset)).size() == 1);
  CHECK(error_of(pages(*rig.render, offset + kPageSize)) == EINVAL);
  CHECK(error_of(pages(*rig.render, offset, 3 * kPageSize)) == EINVAL);
  CHECK(error_of(pages(*rig.open("/dev/dri/renderD128"), offset)) == EACCES);
  CHECK(error_of(pages(*rig.render, user.allocation.mmap_offset)) == EPERM);
  CHECK(must(pages(*rig.render, doorbells.mmap_offset)).empty());
  CHECK(error_of(pages(*rig.kfd, mmap_offset_of(MmapType::kMmio, kGpu0))) == EINVAL);
}

TEST_CASE("AMD model: register mappings have exact sizes", "[amd]") {
  const Rig rig;
  CHECK(map_error(*rig.kfd, MmapType::kDoorbell, kGpu0, kPageSize) == EINVAL);
  CHECK(map_error(*rig.kfd, MmapType::kMmio, kGpu0, kDoorbellBytes) == EINVAL);
  CHECK(map_error(*rig.kfd, MmapType::kMmio, gpu_id_of(2), kMmioBytes) == ENODEV);
  CHECK(map_error(*rig.kfd, MmapType::kMmio, kGpu1, kMmioBytes) == 0);
  CHECK(calls_naming(rig.journal(), kGpu1) == 1);
  CHECK(rig.journal().harm_count == 0);

  const Rig wide({.page_size = 65'536});
  CHECK(wide.try_allocate(kMmioBytes, KFD_IOC_ALLOC_MEM_FLAGS_MMIO_REMAP) == EINVAL);
  CHECK(wide.try_allocate(65'536, KFD_IOC_ALLOC_MEM_FLAGS_MMIO_REMAP) == 0);
  CHECK(map_error(*wide.kfd, MmapType::kMmio, kGpu0, 65'536) == 0);
  CHECK(wide.journal().count_of(Harm::kWideMmioPage) == 2);
}

TEST_CASE("AMD model: the render node says what libdrm asks", "[amd]") {
  const Rig rig;
  std::string name = "....";
  drm_version version{.name_len = 3, .name = address_of(name.data())};
  CHECK(call(*rig.render, DRM_IOCTL_VERSION, version) == 0);
  CHECK(version.version_major == 3);
  CHECK(version.name_len == 6);
  CHECK(name == "amd.");
  CHECK(call(*rig.render, DRM_IOCTL_VERSION ^ 0x100, version) == ENOTTY);
  CHECK(call(*rig.render, DRM_IOCTL_GET_CLIENT, drm_client{}) == EACCES);

  std::array<uint32_t, 5> answer{};
  const auto query = [&](uint32_t what, uint32_t number = 0) {
    return call(*rig.render, DRM_IOCTL_AMDGPU_INFO,
                drm_amdgpu_info{address_of(answer.data()), 16, what, {number, 1}});
  };
  CHECK(query(AMDGPU_INFO_ACCEL_WORKING) == 0);
  CHECK(answer[0] == 1);
  CHECK(query(AMDGPU_INFO_DEV_INFO) == 0);
  CHECK(answer == std::array<uint32_t, 5>{0x740f, 0, 0, 2, 0});
  CHECK(query(AMDGPU_INFO_READ_MMR_REG, mmGB_ADDR_CONFIG) == 0);
  CHECK(query(AMDGPU_INFO_READ_MMR_REG, 0) == EFAULT);
  CHECK(rig.journal().harm_count == 0);

  constexpr uint32_t kGemCreate = 0xc020'6440;
  CHECK(call(*rig.render, kGemCreate, std::array<uint64_t, 4>{}) == 0);
  CHECK(rig.journal().count_of(Harm::kUnaccountedRenderCall) == 1);
}

TEST_CASE("AMD model: the topology lists every GPU as the driver knows it", "[amd]") {
  const auto files = topology_of(Chip::kMi210, 3, false);
  const auto has = [&](const std::string& path, const std::string& line) {
    return ("\n" + files.at(path)).find("\n" + line + "\n") != std::string::npos;
  };
  CHECK(files.at("nodes/0/gpu_id") == "0\n");
  CHECK(has("nodes/0/properties", "simd_count 0"));
  for (size_t gpu = 0; gpu < 3; ++gpu) {
    const std::string node = fmt::format("nodes/{}/", gpu + 1);
    CHECK(has(node + "gpu_id", std::to_string(gpu_id_of(gpu))));
    CHECK(has(node + "properties", fmt::format("drm_render_minor {}", 128 + gpu)));
    CHECK(has(node + "properties", "simd_count 416"));
    CHECK(has(node + "properties", "io_links_count 3"));
    CHECK(has(node + "io_links/0/properties", "type 2"));
    CHECK(has(node + "io_links/2/properties", "type 11"));
    CHECK(has(node + "caches/0/properties", "type 9"));
  }
  CHECK_FALSE(files.contains("nodes/4/gpu_id"));
  CHECK(has("nodes/1/properties", "ctl_stack_size 36864"));
  CHECK(topology_of(Chip::kMi210, 2, true).at("nodes/1/properties").find("ctl_stack_size") ==
        std::string::npos);
}

TEST_CASE("A model's atomic add survives a truncated file", "[amd]") {
  const auto host = backend::make_model_host();
  const os::UniqueFd file(::memfd_create("test", MFD_CLOEXEC));
  REQUIRE(::ftruncate(file.get(), kPageSize) == 0);
  const os::Mapping view = must(os::Mapping::shared(file.get(), 0, kPageSize, kReadWrite));
  CHECK(error_of(host->atomic_add_user(view.address(), 5)) == 0);
  CHECK(must(copy_in<uint64_t>(*host, view.address())) == 5);
  CHECK(error_of(host->atomic_add_user(view.address() + 4, 5)) == EFAULT);
  REQUIRE(::ftruncate(file.get(), 0) == 0);
  CHECK(error_of(host->atomic_add_user(view.address(), 5)) == EFAULT);
}

}  // namespace
}  // namespace devgate::drivers::amd::model::test
