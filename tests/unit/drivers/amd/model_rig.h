// The AMD model alone, called as a runtime would call its driver.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <thread>
#include <vector>

#include "drivers/amd/common/abi.h"
#include "drivers/amd/model/model.h"
#include "policy/base/cast.h"
#include "proxy/os/mapping.h"
#include "proxy/worker/backend/backends.h"
#include "tests/unit/support/catch.h"

namespace devgate::drivers::amd::model::test {

inline constexpr uint32_t kGpu0 = gpu_id_of(0);
inline constexpr uint32_t kGpu1 = gpu_id_of(1);
inline constexpr uint32_t kWritable = KFD_IOC_ALLOC_MEM_FLAGS_WRITABLE;
inline constexpr uint32_t kVram = KFD_IOC_ALLOC_MEM_FLAGS_VRAM | kWritable;
inline constexpr uint32_t kGtt = KFD_IOC_ALLOC_MEM_FLAGS_GTT | kWritable;
inline constexpr uint32_t kUserptr = KFD_IOC_ALLOC_MEM_FLAGS_USERPTR | kWritable;
inline constexpr uint64_t kEventPageBytes = 32'768;
inline constexpr Options kOlder{.minor_version = 11};

inline size_t calls_of(const Journal& journal, uint32_t kfd_request) {
  return static_cast<size_t>(std::ranges::count_if(journal.calls, [&](const Call& call) {
    return call.kind == Call::Kind::kKfdIoctl && call.nr == (kfd_request & 0xff);
  }));
}

inline auto calls_naming(const Journal& journal, uint32_t gpu_id) {
  return std::ranges::count_if(journal.calls, [&](const Call& call) {
    return std::ranges::count(call.gpu_ids, gpu_id) > 0;
  });
}

template <class T>
int error_of(const SysResult<T>& result) {
  return result ? 0 : result.error().value;
}

template <class T>
T must(SysResult<T> result) {
  REQUIRE(error_of(result) == 0);
  return std::move(*result);
}

// Gives the errno. An lvalue comes back as the driver left it.
template <class Args>
int call(DriverFile& file, uint32_t request, Args&& args) {
  return error_of(file.ioctl(request, address_of(&args)));
}

template <class Condition>
bool eventually(const Condition& holds) {
  for (int tries = 0; tries < 20'000 && !holds(); ++tries) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return holds();
}

// The system's host, but the test says which process is calling.
class Host final : public ModelHost {
 public:
  std::atomic<uint64_t> process = 1;
  std::atomic<int> last_allocated = -1;  // its descriptor
  std::function<void()> before_ioctl;    // called by an executor

  uint64_t current_process() override { return process; }
  SysResult<std::unique_ptr<DeviceMemory>> allocate(uint64_t size, Access mappable) override {
    auto memory = TRY(real_->allocate(size, mappable));
    last_allocated = memory->descriptor();
    return memory;
  }
  SysResult<std::unique_ptr<InterruptLine>> eventfd_ctx_fdget(int descriptor) override {
    return real_->eventfd_ctx_fdget(descriptor);
  }
  SysResult<> copy_from_user(std::span<std::byte> to, uint64_t address) override {
    return real_->copy_from_user(to, address);
  }
  SysResult<> copy_to_user(uint64_t address, std::span<const std::byte> from) override {
    return real_->copy_to_user(address, from);
  }
  SysResult<> wait_event_interruptible(std::atomic<uint32_t>& word, uint32_t seen,
                                       uint32_t milliseconds) override {
    return real_->wait_event_interruptible(word, seen, milliseconds);
  }
  void wake_up_all(std::atomic<uint32_t>& word) override { real_->wake_up_all(word); }
  SysResult<int> fd_install(const DeviceMemory& memory) override {
    return real_->fd_install(memory);
  }
  SysResult<> atomic_add_user(uint64_t address, uint64_t amount) override {
    return real_->atomic_add_user(address, amount);
  }

 private:
  std::unique_ptr<ModelHost> real_ = backend::make_model_host();
};

using Allocation = kfd_ioctl_alloc_memory_of_gpu_args;

// Memory that both the test and the first GPU see.
struct Shared {
  Allocation allocation;
  os::Mapping view;

  uint64_t va(size_t word = 0) const { return allocation.va_addr + word * sizeof(uint64_t); }
  std::atomic_ref<uint64_t> operator[](size_t word) const {
    return std::atomic_ref(*pointer_to<uint64_t>(view.address() + word * sizeof(uint64_t)));
  }
};

// One process that has acquired the first GPU.
struct Rig {
  explicit Rig(const Options& options = {}, Chip chip = Chip::kMi210)
      : spec(spec_of(chip)), driver(chip, host, options) {
    REQUIRE(acquire(*render, kGpu0) == 0);
  }

  std::unique_ptr<DriverFile> open(const std::string& node) {
    return must(driver.open(node, kReadWrite));
  }

  template <class Args>
  int ioctl(uint32_t request, Args&& args) const {
    return call(*kfd, request, std::forward<Args>(args));
  }

  int acquire(const DriverFile& file, uint32_t gpu_id) const {
    return ioctl(AMDKFD_IOC_ACQUIRE_VM,
                 kfd_ioctl_acquire_vm_args{static_cast<uint32_t>(file.number()), gpu_id});
  }

  int try_allocate(uint64_t size, uint32_t flags, uint32_t gpu_id = kGpu0) const {
    return ioctl(AMDKFD_IOC_ALLOC_MEMORY_OF_GPU,
                 Allocation{.size = size, .gpu_id = gpu_id, .flags = flags});
  }

  // At the next free address, with a gap after it.
  Allocation allocate(uint64_t size, uint32_t flags = kGtt, uint64_t user_address = 0) {
    Allocation args{next_va, size, 0, user_address, kGpu0, flags};
    next_va += page_floor(size) + (2 << 20);
    REQUIRE(ioctl(AMDKFD_IOC_ALLOC_MEMORY_OF_GPU, args) == 0);
    return args;
  }

  int free(uint64_t handle) const {
    return ioctl(AMDKFD_IOC_FREE_MEMORY_OF_GPU, kfd_ioctl_free_memory_of_gpu_args{handle});
  }
  int map(uint64_t handle, uint32_t gpu_id = kGpu0) const {
    return ioctl(AMDKFD_IOC_MAP_MEMORY_TO_GPU,
                 kfd_ioctl_map_memory_to_gpu_args{handle, address_of(&gpu_id), 1});
  }
  int unmap(uint64_t handle, uint32_t gpu_id = kGpu0) const {
    return ioctl(AMDKFD_IOC_UNMAP_MEMORY_FROM_GPU,
                 kfd_ioctl_unmap_memory_from_gpu_args{handle, address_of(&gpu_id), 1});
  }

  Allocation mapped(uint64_t size, uint32_t flags = kGtt, uint64_t user_address = 0) {
    const Allocation made = allocate(size, flags, user_address);
    REQUIRE(map(made.handle) == 0);
    return made;
  }

  Shared shared(uint64_t size, uint32_t flags = kGtt) {
    if (flags & KFD_IOC_ALLOC_MEM_FLAGS_USERPTR) {
      os::Mapping view = must(os::Mapping::anonymous(size, kReadWrite));
      return {mapped(size, flags, view.address()), std::move(view)};
    }
    const Allocation made = mapped(size, flags);
    const auto pages = must(render->pages({made.mmap_offset, made.mmap_offset + size}, kReadWrite));
    return {made, must(os::Mapping::shared(pages.at(0).descriptor, 0, size, kReadWrite))};
  }

  uint32_t create_event(uint32_t type = KFD_IOC_EVENT_SIGNAL, bool auto_reset = true,
                        uint64_t page = 0) const {
    kfd_ioctl_create_event_args args{page, 0, type, auto_reset ? 1U : 0U};
    REQUIRE(ioctl(AMDKFD_IOC_CREATE_EVENT, args) == 0);
    return args.event_id;
  }

  // Without waiting.
  bool has_happened(kfd_event_data& event) const {
    kfd_ioctl_wait_events_args args{address_of(&event), 1};
    REQUIRE(ioctl(AMDKFD_IOC_WAIT_EVENTS, args) == 0);
    return args.wait_result == KFD_IOC_WAIT_RESULT_COMPLETE;
  }
  bool has_happened(uint32_t id) const {
    kfd_event_data event{.event_id = id};
    return has_happened(event);
  }

  Journal journal() const { return driver.journal(); }

  const Spec& spec;
  Host host;
  Driver driver;
  std::unique_ptr<DriverFile> kfd = open("/dev/kfd");
  std::unique_ptr<DriverFile> render = open("/dev/dri/renderD128");
  uint64_t next_va = uint64_t{1} << 40;
};

}  // namespace devgate::drivers::amd::model::test
