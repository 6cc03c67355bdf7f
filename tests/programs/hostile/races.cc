// Changes a request while the gate looks at it. The driver fails each forbidden value, so it has
// seen none if it has seen only the calls that succeeded.
#include <array>

#include "drivers/amd/common/abi.h"
#include "drivers/amd/model/chip.h"
#include "tests/programs/hostile/hostile.h"

namespace hostile {
namespace {

// Until both values have won often. Gives how many calls succeeded.
uint64_t Race(const std::function<bool()>& call) {
  constexpr uint64_t kOften = 500;
  std::array<uint64_t, 2> outcomes{};
  const auto deadline = std::chrono::steady_clock::now() + kDeviceTimeout;
  while (std::min(outcomes[0], outcomes[1]) < kOften) {
    Expect(std::chrono::steady_clock::now() < deadline,
           "one value always won, so this shows nothing");
    ++outcomes.at(call() ? 1 : 0);
  }
  return outcomes[1];
}

template <class T>
std::jthread Flip(T& word, T allowed, T forbidden) {
  return Meanwhile([&word, allowed, forbidden] {
    for (const T value : {allowed, forbidden}) {
      for (int again = 0; again < 50; ++again) std::atomic_ref(word).store(value);
    }
  });
}

void ExpectOnlySuccesses(const Tpu& tpu, uint64_t successes) {
  Expect(tpu.IoctlsSeen() == successes, "a forbidden value reached the driver");
}

void Argument() {
  const Tpu tpu;
  const Fd event = NewEventFd();
  gasket_interrupt_mapping request{0, static_cast<uint64_t>(event.get()), 2, kInterruptSource};
  const auto flipper = Flip<uint64_t>(request.interrupt, 0, 1000);
  const uint64_t successes = Race([&] {
    if (ioctl(tpu.fd(), GASKET_IOCTL_REGISTER_INTERRUPT, &request) != 0) return false;
    return Check(ioctl(tpu.fd(), GASKET_IOCTL_UNREGISTER_INTERRUPT, 0), "UNREGISTER") == 0;
  });
  ExpectOnlySuccesses(tpu, 2 * successes);
}

void RingSlot() {
  const Tpu tpu;
  const OwnRing own;
  ring::Header& header = own.slot().header;
  header = {
      .names_proxy_fd = 1, .request = GASKET_IOCTL_RESET, .file = InodeOf(tpu.fd()), .value = 3};
  const auto flipper =
      Flip(header.request, GASKET_IOCTL_CLEAR_INTERRUPT_COUNTS, GASKET_IOCTL_RESET);
  ExpectOnlySuccesses(tpu, Race([&] { return own.Ask() == 0; }));
}

void Descriptor() {
  const Tpu tpu;
  const Fd other = Open("/dev/null");
  const Fd swapped(dup(other.get()), "dup");
  const auto swapper = Meanwhile([&] {
    for (const int file : {tpu.fd(), other.get()}) dup2(file, swapped.get());
  });
  ExpectOnlySuccesses(tpu, Race([&] {
                        Expect(ioctl(swapped.get(), GASKET_IOCTL_RESET, 3) != 0,
                               "a forbidden reset succeeded");
                        return Poke(swapped.get()) == 0;
                      }));
}

// The AMD model keeps its journal to itself, so the test reads the audit log.
void NestedBuffer() {
  using namespace devgate::drivers::amd;
  const Fd kfd = Open("/dev/kfd");
  const Fd render = Open("/dev/dri/renderD128");
  kfd_ioctl_get_process_apertures_args apertures{};
  Check(ioctl(kfd.get(), AMDKFD_IOC_GET_PROCESS_APERTURES, &apertures), "APERTURES");
  const uint32_t granted = apertures.process_apertures[0].gpu_id;
  kfd_ioctl_acquire_vm_args vm{static_cast<uint32_t>(render.get()), granted};
  Check(ioctl(kfd.get(), AMDKFD_IOC_ACQUIRE_VM, &vm), "ACQUIRE_VM");
  kfd_ioctl_alloc_memory_of_gpu_args memory{uint64_t{1} << 40,          kPage, 0, 0, granted,
                                            KFD_IOC_ALLOC_MEM_FLAGS_GTT};
  Check(ioctl(kfd.get(), AMDKFD_IOC_ALLOC_MEMORY_OF_GPU, &memory), "ALLOC_MEMORY_OF_GPU");
  uint32_t gpu = granted;
  const auto flipper = Flip(gpu, granted, model::gpu_id_of(granted == model::gpu_id_of(0) ? 1 : 0));
  Race([&] {
    kfd_ioctl_map_memory_to_gpu_args map{memory.handle, reinterpret_cast<uintptr_t>(&gpu), 1};
    return ioctl(kfd.get(), AMDKFD_IOC_MAP_MEMORY_TO_GPU, &map) == 0;
  });
}

}  // namespace

Scenarios Races() {
  return {{"race-argument", Argument},
          {"race-descriptor", Descriptor},
          {"race-nested-buffer", NestedBuffer},
          {"race-ring-slot", RingSlot}};
}

}  // namespace hostile
