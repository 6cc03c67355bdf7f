// A gate, its executors and the AMD model. The executors are threads here, so that a test can read
// the model's journal; the model still takes each for a process.
#pragma once

#include <sys/mman.h>

#include <list>
#include <thread>

#include "drivers/discovery/discovery.h"
#include "proxy/os/socket.h"
#include "proxy/worker/executor/remote_executor.h"
#include "proxy/worker/executor/serve.h"
#include "proxy/worker/gate/gate.h"
#include "tests/unit/drivers/amd/model_rig.h"
#include "tests/unit/support/fakes.h"
#include "tests/unit/support/family_rig.h"
#include "tests/unit/support/policies.h"

namespace devgate::drivers::amd::test {

using devgate::test::FakeCaller;
using devgate::test::kBuffer;
using devgate::test::verdict;
using model::test::Allocation;
using model::test::Host;
using model::test::kGtt;
using model::test::kVram;
using model::test::must;

// The host has two GPUs, and the sandbox the second.
inline constexpr uint32_t kHidden = model::test::kGpu0;
inline constexpr uint32_t kGranted = model::test::kGpu1;
inline constexpr uint64_t kMiB = uint64_t{1} << 20;
inline constexpr uint64_t kGiB = uint64_t{1} << 30;

// The model's driver, as one process has it.
class AsProcess final : public Backend {
  class File final : public DriverFile {
   public:
    File(AsProcess& owner, std::unique_ptr<DriverFile> file)
        : owner_(owner), file_(std::move(file)) {}
    int number() const override { return file_->number(); }
    SysResult<int64_t> ioctl(uint32_t request, uint64_t argument) override {
      if (owner_.failing_ == request) return fail(EIO);
      if (owner_.host_.before_ioctl) owner_.host_.before_ioctl();
      return as_owner().ioctl(request, argument);
    }
    SysResult<std::vector<Pages>> pages(Extent offsets, Access access) override {
      return as_owner().pages(offsets, access);
    }
    SysResult<std::unique_ptr<DeviceMapping>> map(Extent offsets, Access access) override {
      return as_owner().map(offsets, access);
    }

   private:
    DriverFile& as_owner() {
      owner_.host_.process = owner_.id_;
      return *file_;
    }

    AsProcess& owner_;
    std::unique_ptr<DriverFile> file_;
  };

 public:
  AsProcess(model::Driver& driver, Host& host, uint64_t id, const std::atomic<uint32_t>& failing)
      : driver_(driver), host_(host), id_(id), failing_(failing) {}
  AsProcess(const AsProcess&) = delete;
  AsProcess& operator=(const AsProcess&) = delete;
  ~AsProcess() override { driver_.exit_process(id_); }

  SysResult<std::unique_ptr<DriverFile>> open(const std::string& node, Access access) override {
    host_.process = id_;
    auto file = TRY(driver_.open(node, access));
    return std::make_unique<File>(*this, std::move(file));
  }

 private:
  model::Driver& driver_;
  Host& host_;
  uint64_t id_;
  const std::atomic<uint32_t>& failing_;
};

struct Sandbox {
  explicit Sandbox(const std::string& overrides = "", const model::Options& options = {},
                   Chip chip = Chip::kMi210, uint32_t seat = 0, bool states_sizes = true)
      : loaded(sources(overrides), "amdgpu"),
        spec(model::spec_of(chip)),
        driver(chip, host, options) {
    const Model& row = *find_model(chip == Chip::kMi210 ? "sim:mi210" : "sim:mi300x");
    Device gpu = describe_model(row, loaded.policy().profile, {}, std::string(row.name) + "#1",
                                {.older_driver = options.minor_version < 12});
    gpu.seat = seat;
    REQUIRE(probe(loaded.policy().profile, nullptr, gpu).has_value());
    if (!states_sizes) {  // as the first releases of Linux 6.12
      gpu.properties.erase("cwsr_size");
      gpu.properties.erase("ctl_stack_size");
    }
    REQUIRE(gate.grant(gpu, loaded.policy(), nullptr).has_value());
  }

  // Grants the host's other GPU too.
  void grant_both() {
    const policy::Policy& policy = loaded.policy();
    const Device gpu = describe_model(*find_model("sim:mi210"), policy.profile, {}, "sim:mi210#0");
    REQUIRE(gate.grant(gpu, policy, nullptr).has_value());
  }

  static policy::Sources sources(const std::string& overrides) {
    policy::Sources all = devgate::test::family_sources("amd");
    all.policies.push_back({"site.toml", "version = 1\n" + overrides});
    return all;
  }

  SysResult<os::UniqueFd> start_executor() {
    os::SocketPair control = TRY(os::make_channel());
    executors.emplace_back(
        &executor::serve, std::move(control.far),
        std::make_unique<AsProcess>(driver, host, executors.size() + 1, failing));
    return std::move(control.near);
  }

  model::Journal journal() const { return driver.journal(); }

  devgate::test::Loaded loaded;
  const model::Spec& spec;
  Host host;
  model::Driver driver;
  std::atomic<uint32_t> failing = 0;  // a request that the driver is to fail
  std::list<std::jthread> executors;
  ipc::Counters counters;
  gate::AuditLog audit{os::UniqueFd(::memfd_create("audit", MFD_CLOEXEC)), "box", counters};
  gate::Gate gate{audit, executor::remote_executors([this] { return start_executor(); })};
  pid_t last_pid = 100;
};

// One of its processes, which has acquired the granted GPU.
struct Process {
  explicit Process(Sandbox& in) : sandbox(in) {
    caller.pid = ++in.last_pid;
    kfd = open("/dev/kfd");
    render = open("/dev/dri/renderD129");
    REQUIRE(ioctl(AMDKFD_IOC_ACQUIRE_VM,
                  kfd_ioctl_acquire_vm_args{static_cast<uint32_t>(render), kGranted}) == "ok");
  }

  void exit() {
    caller.files.clear();
    *caller.ended = true;
  }

  int open(std::string_view path) {
    const gate::Outcome outcome = sandbox.gate.submit(gate::OpenRequest{path, kReadWrite}, caller);
    REQUIRE(verdict(outcome) == "ok");
    return static_cast<int>(*outcome);
  }

  // Every test also checks that a denied request stays away from the driver.
  std::string submit(const gate::Request& request) {
    const auto work = [&] {
      const model::Journal journal = sandbox.journal();
      return journal.call_count - model::test::calls_of(journal, AMDKFD_IOC_GET_VERSION);
    };
    const uint64_t calls = work();
    const uint64_t denials = sandbox.counters.denials;
    const gate::Outcome outcome = sandbox.gate.submit(request, caller);
    if (sandbox.counters.denials != denials) CHECK(work() == calls);
    return verdict(outcome);
  }

  // An lvalue comes back as the gate left it.
  template <class Args>
  std::string ioctl(uint32_t request, Args&& args, std::optional<int> file = {}) {
    std::string said =
        submit(gate::IoctlRequest{caller.files.at(file.value_or(kfd)), request, caller.put(args)});
    args = caller.get<std::decay_t<Args>>();
    return said;
  }

  std::string try_allocate(uint64_t size, uint32_t flags, uint32_t gpu_id = kGranted) {
    latest = {next_va, size, 0, 0, gpu_id, flags};
    next_va += 8 * kGiB;
    return ioctl(AMDKFD_IOC_ALLOC_MEMORY_OF_GPU, latest);
  }
  Allocation allocate(uint64_t size, uint32_t flags = kGtt) {
    REQUIRE(try_allocate(size, flags) == "ok");
    return latest;
  }
  std::string free(uint64_t handle) {
    return ioctl(AMDKFD_IOC_FREE_MEMORY_OF_GPU, kfd_ioctl_free_memory_of_gpu_args{handle});
  }

  template <size_t kCount = 1>
  std::string map(uint64_t handle, std::array<uint32_t, kCount> gpus = {kGranted},
                  uint32_t request = AMDKFD_IOC_MAP_MEMORY_TO_GPU) {
    return ioctl(request,
                 kfd_ioctl_map_memory_to_gpu_args{handle, caller.put(gpus, kBuffer), kCount});
  }
  Allocation mapped(uint64_t size) {
    const Allocation made = allocate(size);
    REQUIRE(map(made.handle) == "ok");
    return made;
  }

  std::string try_mmap(int file, uint64_t offset, uint64_t length, Access access = kReadWrite) {
    return submit(gate::MapRequest{caller.files.at(file), offset, length, access, false, true});
  }
  os::Mapping mmap(int file, uint64_t offset, uint64_t length) {
    REQUIRE(try_mmap(file, offset, length) == "ok");
    const Pages pages = std::exchange(caller.plans, {}).back().pages.at(0);
    return must(os::Mapping::shared(pages.descriptor, pages.file_offset, length, kReadWrite));
  }

  // With the buffers that the whole GPU needs.
  kfd_ioctl_create_queue_args queue_args(uint32_t priority = 7) {
    const model::Spec& spec = sandbox.spec;
    const uint64_t control = mapped(kPageSize).va_addr;
    const uint64_t save_bytes = uint64_t{spec.cwsr_size + spec.debug_memory_size} * spec.num_xcc;
    return {.ring_base_address = mapped(kPageSize).va_addr,
            .write_pointer_address = control + 56,
            .read_pointer_address = control + 128,
            .ring_size = kPageSize,
            .gpu_id = kGranted,
            .queue_type = KFD_IOC_QUEUE_TYPE_COMPUTE_AQL,
            .queue_percentage = 100,
            .queue_priority = priority,
            .eop_buffer_address = mapped(kPageSize).va_addr,
            .eop_buffer_size = kPageSize,
            .ctx_save_restore_address = mapped(save_bytes).va_addr,
            .ctx_save_restore_size = spec.cwsr_size,
            .ctl_stack_size = spec.ctl_stack_size};
  }
  kfd_ioctl_create_queue_args create_queue(uint32_t priority = 7) {
    auto args = queue_args(priority);
    REQUIRE(ioctl(AMDKFD_IOC_CREATE_QUEUE, args) == "ok");
    return args;
  }
  std::string destroy_queue(uint32_t id) {
    return ioctl(AMDKFD_IOC_DESTROY_QUEUE, kfd_ioctl_destroy_queue_args{id});
  }

  uint64_t available() {
    kfd_ioctl_get_available_memory_args args{0, kGranted};
    REQUIRE(ioctl(AMDKFD_IOC_AVAILABLE_MEMORY, args) == "ok");
    return args.available;
  }

  Sandbox& sandbox;
  FakeCaller caller;
  int kfd = -1;
  int render = -1;
  uint64_t next_va = uint64_t{1} << 40;
  Allocation latest;
};

}  // namespace devgate::drivers::amd::test
