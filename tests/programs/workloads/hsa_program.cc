// A program on ROCm's unmodified HSA runtime. It runs each scenario that its arguments name.

#include <hsa/amd_hsa_signal.h>

#include <algorithm>
#include <bit>
#include <fstream>
#include <new>
#include <numeric>

#include "tests/programs/workloads/hsa_client.h"

namespace {

using namespace workload;

constexpr size_t kBufferSize = size_t{2} << 20;

template <class T>
T PoolInfo(hsa_amd_memory_pool_t pool, hsa_amd_memory_pool_info_t what) {
  T value{};
  Must(hsa_amd_memory_pool_get_info(pool, what, &value), "hsa_amd_memory_pool_get_info");
  return value;
}

hsa_amd_memory_pool_t PoolOf(hsa_device_type_t type) {
  std::vector<hsa_amd_memory_pool_t> pools;
  Must(
      hsa_amd_agent_iterate_memory_pools(FirstAgent(type), &Collect<hsa_amd_memory_pool_t>, &pools),
      "hsa_amd_agent_iterate_memory_pools");
  const auto found = std::ranges::find_if(pools, [](hsa_amd_memory_pool_t pool) {
    return PoolInfo<bool>(pool, HSA_AMD_MEMORY_POOL_INFO_RUNTIME_ALLOC_ALLOWED);
  });
  Expect(found != pools.end(), "the agent has no pool to allocate from");
  return *found;
}

void* Allocate(hsa_amd_memory_pool_t pool) {
  void* memory = nullptr;
  Must(hsa_amd_memory_pool_allocate(pool, kBufferSize, 0, &memory), "hsa_amd_memory_pool_allocate");
  return memory;
}

// A signal in that memory, which the CPU sets and the GPU lowers, shows that both see one thing.
void ExpectShared(void* memory, hsa_device_type_t guest) {
  const hsa_agent_t agent = FirstAgent(guest);
  Must(hsa_amd_agents_allow_access(1, &agent, nullptr, memory), "hsa_amd_agents_allow_access");
  const std::span bytes(static_cast<char*>(memory), kBufferSize);
  std::ranges::fill(bytes, 'x');
  auto* signal = new (&bytes[kBufferSize - sizeof(amd_signal_t)])
      amd_signal_t{.kind = AMD_SIGNAL_KIND_USER, .value = 42};
  Queue queue;
  queue.Barrier({std::bit_cast<uint64_t>(signal)});
  WaitUntil([&] { return signal->value == 41; }, "the GPU's write");
  Expect(bytes.front() == 'x', "the memory lost what was written");
}

void SystemMemory() {
  void* memory = Allocate(PoolOf(HSA_DEVICE_TYPE_CPU));
  ExpectShared(memory, HSA_DEVICE_TYPE_GPU);
  Must(hsa_amd_memory_pool_free(memory), "hsa_amd_memory_pool_free");
}

bool CpuCanSee(hsa_amd_memory_pool_t pool) {
  hsa_amd_memory_pool_access_t access{};
  Must(hsa_amd_agent_memory_pool_get_info(FirstAgent(HSA_DEVICE_TYPE_CPU), pool,
                                          HSA_AMD_AGENT_MEMORY_POOL_INFO_ACCESS, &access),
       "hsa_amd_agent_memory_pool_get_info");
  return access != HSA_AMD_MEMORY_POOL_ACCESS_NEVER_ALLOWED;
}

void VisibleVram() {
  const hsa_amd_memory_pool_t pool = PoolOf(HSA_DEVICE_TYPE_GPU);
  Expect(CpuCanSee(pool), "the runtime says that the CPU cannot see VRAM");
  void* memory = Allocate(pool);
  ExpectShared(memory, HSA_DEVICE_TYPE_CPU);
  Must(hsa_amd_memory_pool_free(memory), "hsa_amd_memory_pool_free");
}

void HiddenVram() {
  const hsa_amd_memory_pool_t pool = PoolOf(HSA_DEVICE_TYPE_GPU);
  Expect(!CpuCanSee(pool), "the runtime says that the CPU can see VRAM");
  Must(hsa_amd_memory_pool_free(Allocate(pool)), "hsa_amd_memory_pool_free");
}

// As HIP copies pageable memory: it locks that, and gives the copy to an SDMA queue.
void CopyLocked(std::span<char> heap, void* vram, bool to_gpu) {
  hsa_agent_t gpu = FirstAgent(HSA_DEVICE_TYPE_GPU);
  const hsa_agent_t cpu = FirstAgent(HSA_DEVICE_TYPE_CPU);
  void* locked = nullptr;
  Must(hsa_amd_memory_lock(heap.data(), heap.size(), &gpu, 1, &locked), "hsa_amd_memory_lock");
  const hsa_signal_t done = NewSignal();
  Must(to_gpu ? hsa_amd_memory_async_copy(vram, gpu, locked, cpu, heap.size(), 0, nullptr, done)
              : hsa_amd_memory_async_copy(locked, cpu, vram, gpu, heap.size(), 0, nullptr, done),
       "hsa_amd_memory_async_copy");
  AwaitZero(done);
  Must(hsa_amd_memory_unlock(heap.data()), "hsa_amd_memory_unlock");
}

// The small buffers share pages with the allocator's own data, and the large ones are mapped.
void HeapCopy() {
  void* vram = Allocate(PoolOf(HSA_DEVICE_TYPE_GPU));
  for (const size_t size : {size_t{101}, size_t{20'003}, kBufferSize - 1}) {
    std::vector<char> source(size);
    std::iota(source.begin(), source.end(), static_cast<unsigned char>(size));
    std::vector<char> target(size);
    CopyLocked(source, vram, true);
    CopyLocked(target, vram, false);
    Expect(source == target, "the copy differs");
  }
  Must(hsa_amd_memory_pool_free(vram), "hsa_amd_memory_pool_free");
}

// The runtime locks the heap, and then copies with a kernel of its own.
void MemoryCopy() {
  const std::vector<char> source(20'003, 'x');
  Must(hsa_memory_copy(Allocate(PoolOf(HSA_DEVICE_TYPE_GPU)), source.data(), source.size()),
       "hsa_memory_copy");
}

void Barrier() {
  Queue queue;
  const hsa_signal_t done = NewSignal();
  queue.Barrier(done);
  AwaitZero(done);
  WaitUntil([&] { return queue.consumed() == 1; }, "the read index");
}

// In WAIT_EVENTS itself, or on the futex of the preload library's ring.
bool IsAsleep(pid_t thread) {
  std::string id;
  std::string name;
  char state = 0;
  std::ifstream("/proc/self/task/" + std::to_string(thread) + "/stat") >> id >> name >> state;
  return state == 'S' || state == 'D';
}

void Dependency() {
  Queue queue;
  const hsa_signal_t gate = NewSignal();
  const hsa_signal_t before = NewSignal();
  const hsa_signal_t held = NewSignal();
  const hsa_signal_t after = NewSignal();
  queue.Barrier(before);
  queue.Barrier(held, gate);
  queue.Barrier(after);
  AwaitZero(before);

  std::atomic<pid_t> sleeper = 0;
  std::jthread waiter([&] {
    sleeper = gettid();
    AwaitZero(after);
  });
  WaitUntil([&] { return sleeper != 0 && IsAsleep(sleeper); }, "the waiter to sleep");
  std::this_thread::sleep_for(std::chrono::milliseconds(20));  // time for a wrong completion
  const bool waited = hsa_signal_load_scacquire(held) == 1 && hsa_signal_load_scacquire(after) == 1;
  hsa_signal_store_screlease(gate, 0);
  waiter.join();
  Expect(waited, "a packet completed before its dependency");
  Expect(hsa_signal_load_scacquire(held) == 0, "the packets completed out of order");
}

void Wrap() {
  Queue queue;
  const hsa_signal_t left = NewSignal();
  const uint32_t count = (3 * queue.get()->size) + 5;
  hsa_signal_store_screlease(left, count);
  for (uint32_t packet = 0; packet < count; ++packet) queue.Barrier(left);
  AwaitZero(left);
  WaitUntil([&] { return queue.consumed() == count; }, "the read index");
  Expect(hsa_signal_load_scacquire(left) == 0, "a packet completed twice");
}

void Dispatch() {
  Queue queue;
  const hsa_signal_t done = NewSignal();
  const hsa_kernel_dispatch_packet_t packet{
      .setup = 1,
      .workgroup_size_x = 64,
      .workgroup_size_y = 1,
      .workgroup_size_z = 1,
      .grid_size_x = 64,
      .grid_size_y = 1,
      .grid_size_z = 1,
      .kernel_object = std::bit_cast<uint64_t>(Allocate(PoolOf(HSA_DEVICE_TYPE_GPU))),
      .completion_signal = done};
  queue.Submit(packet, HSA_PACKET_TYPE_KERNEL_DISPATCH);
  WaitUntil([&] { return queue.error() != HSA_STATUS_SUCCESS; }, "the queue's error");
  Expect(hsa_signal_load_scacquire(done) == 1, "a kernel seemed to run");
}

}  // namespace

int main(int count, char** words) {
  const std::map<std::string, void (*)()> scenarios{
      {"system-memory", SystemMemory}, {"visible-vram", VisibleVram},
      {"hidden-vram", HiddenVram},     {"barrier", Barrier},
      {"dependency", Dependency},      {"wrap", Wrap},
      {"dispatch", Dispatch},          {"heap-copy", HeapCopy},
      {"memory-copy", MemoryCopy}};
  if (count < 2) return RunScenario(count, words, scenarios);
  return Report([&] {
    Must(hsa_init(), "hsa_init");
    for (const char* name : std::span(words, static_cast<size_t>(count)).subspan(1)) {
      scenarios.at(name)();
      std::printf("ok %s\n", name);
      Check(std::fflush(stdout), "fflush");
    }
    Must(hsa_shut_down(), "hsa_shut_down");
  });
}
