// The least that a shared-memory frontend can cost: two processes spin on one cache line.

#include <new>

#include "tests/bench/calls.h"

namespace {

using namespace bench;

struct alignas(64) Line {
  std::atomic<bool> asked = false;
  int result = 0;
  uint64_t size = 0;
};

void Await(const Line& line, bool asked) {
  while (line.asked.load(std::memory_order_acquire) != asked) __builtin_ia32_pause();
}

void Run(const Options& options) {
  const Fd device = Open(options.node);
  Line& line = *new (Map(kPage, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS).data()) Line;
  StartServer([&] {
    for (;;) {
      Await(line, true);
      // Not straight into the line, which the client would then pull back once more.
      uint64_t size = 0;
      line.result = ioctl(device.get(), BLKGETSIZE64, &size);
      line.size = size;
      line.asked.store(false, std::memory_order_release);
    }
  });
  Measure(options, [&] {
    line.size = 0;
    line.asked.store(true, std::memory_order_release);
    Await(line, false);
    Expect(line.result == 0, "BLKGETSIZE64 failed");
    ExpectSize(line.size, options);
  });
}

}  // namespace

int main(int count, char** words) { return Main(count, words, Run); }
