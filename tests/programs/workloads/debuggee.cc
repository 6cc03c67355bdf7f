// What an accelerator's runtime does, for debuggers and leak checkers to watch: it maps a BAR, maps
// and unmaps its heap for DMA, and forks.
#include <sys/prctl.h>

#include <list>
#include <mutex>

#include "tests/programs/workloads/dma_scenarios.h"
#include "tests/programs/workloads/proc_self.h"

using namespace dma_scenarios;
using namespace tpu_client;

// A debugger stops here, and reads what the device has put in the buffer.
extern "C" {
char* debuggee_buffer = nullptr;
[[gnu::noinline]] void debuggee_checkpoint() { asm volatile("" ::: "memory"); }
}

namespace {

constexpr size_t kSize = 4 * kPage;

std::span<char> FromHeap() {
  return Filled({static_cast<char*>(std::aligned_alloc(kPage, kSize)), kSize}, 'p');
}

// It keeps one buffer mapped throughout.
class Runtime {
 public:
  Runtime() {
    debuggee_buffer = lasting_.data();
    tpu_.MapBuffer(lasting_, 0);
  }

  void Work(uint64_t device_address) {
    for (int round = 0; round < 3; ++round) {
      const auto buffer = FromHeap();
      const auto bar = MapBar2(tpu_.fd(), dma::kChipMemory, kPage);
      tpu_.MapBuffer(buffer, device_address);
      {
        const std::lock_guard lock(engine_);
        tpu_.DeviceFills(device_address, kSize, 'd');
        Expect(IsAll(buffer, 'd') && IsAll(bar, 'd'), "DMA or the BAR missed");
      }
      ExpectForkCopies(buffer);
      tpu_.UnmapBuffer(kSize, device_address);
      ExpectForkCopies(buffer);
      Check(munmap(bar.data(), bar.size()), "munmap");
      std::free(buffer.data());
    }
  }

  void Finish() const {
    tpu_.DeviceFills(0, kSize, 'z');
    Expect(IsAll(lasting_, 'z'), "the device lost the first buffer");
    debuggee_checkpoint();
  }

 private:
  static void ExpectForkCopies(std::span<char> buffer) {
    InChild([&] {
      Expect(IsAll(buffer, 'd'), "the child has other bytes");
      Filled(buffer, 'c');
    });
    Expect(IsAll(buffer, 'd'), "the child's stores reached the parent");
  }

  Tpu tpu_;
  std::mutex engine_;
  std::span<char> lasting_ = FromHeap();
};

bool IsTraced() { return Field("/proc/self/status", "TracerPid") != "0"; }

// With `attach`, it prints its pid once it has used the device, and waits for a debugger.
void RunTraced(uint64_t siblings, bool attach) {
  // This thread is there before the first mapping and before the debugger.
  std::optional<BusySibling> sleeper;
  if (siblings > 0) sleeper.emplace([] { usleep(10'000); });
  Runtime runtime;
  if (attach) {
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);  // Only a kernel with Yama needs this, or takes it.
    std::printf("%d\n", getpid());
    WaitUntil(IsTraced, "a debugger");
  }
  {
    std::list<Sibling> threads;
    for (uint64_t i = 0; i < siblings; ++i) {
      threads.emplace_back([&, i] { runtime.Work((i + 2) * kMiB); });
    }
    runtime.Work(kMiB);
  }
  runtime.Finish();
  Expect(IsTraced(), "the debugger has gone");
}

// The only pointer to one block is in pinned memory, where the leak check must find it.
void RunUntraced() {
  Runtime runtime;
  runtime.Work(kMiB);
  runtime.Finish();
  *reinterpret_cast<void**>(debuggee_buffer) = std::malloc(100);
}

// A thread does it, so that no stack or register is left to hold the pointer.
void Leak() {
  RunUntraced();
  const Sibling leaker([] {
    [[maybe_unused]] void* volatile block = std::malloc(4321);
    block = nullptr;
  });
}

void BarIsRefused() {
  const Fd device = Open(kNode);
  const void* bar = mmap(nullptr, kPage, PROT_READ, MAP_SHARED, device.get(), kBar2Offset);
  ExpectErrno(bar == MAP_FAILED ? -1 : 0, EPERM, "mmap of a BAR");
}

void DmaIsRefused() {
  const Fd device = Open(kNode);
  const auto buffer = FromHeap();
  ExpectErrno(TryMapBuffer(device.get(), buffer.data(), kSize, 0), EPERM, "MAP_BUFFER");
  Expect(IsAll(buffer, 'p'), "the refused buffer changed");
}

}  // namespace

int main(int count, char** words) {
  // A leak checker ends the program before stdio is flushed.
  setlinebuf(stdout);
  return RunScenario(count, words,
                     {{"attach-one-thread", [] { RunTraced(0, /*attach=*/true); }},
                      {"attach-threads", [] { RunTraced(3, /*attach=*/true); }},
                      {"bar-is-refused", BarIsRefused},
                      {"dma-is-refused", DmaIsRefused},
                      {"leak", Leak},
                      {"no-leak", RunUntraced},
                      {"start-one-thread", [] { RunTraced(0, /*attach=*/false); }},
                      {"start-threads", [] { RunTraced(3, /*attach=*/false); }}});
}
