// The virtual console's ioctls stand in for an accelerator's: one blocks, one has a nested pointer.
#include <linux/kd.h>
#include <linux/vt.h>
#include <sys/ioctl.h>

#include <atomic>
#include <vector>

#include "tests/workloads/workload.h"

using namespace workload;

namespace {

constexpr int kIdleConsole = 5;

void Interrupted() {
  const Fd console = Open("/dev/tty1");
  Handle(SIGALRM, [](int) {}, 0);
  alarm(1);
  ExpectErrno(ioctl(console.get(), VT_WAITACTIVE, kIdleConsole), EINTR, "VT_WAITACTIVE");
  Check(ioctl(console.get(), VT_WAITACTIVE, 1), "VT_WAITACTIVE for the active console");
}

// The process also exits while its threads are still blocked.
void OthersGoOn() {
  static std::atomic<int> returned = 0;
  const int console = Check(open("/dev/tty1", O_RDWR), "open");
  for (int thread = 0; thread < 8; ++thread) {
    std::thread([console] {
      ioctl(console, VT_WAITACTIVE, kIdleConsole);
      ++returned;
    }).detach();
  }
  std::this_thread::sleep_for(std::chrono::milliseconds(500));
  for (int round = 0; round < 100; ++round)
    Check(ioctl(console, VT_WAITACTIVE, 1), "VT_WAITACTIVE");
  Expect(returned == 0, "the call did not block");
}

// Prints what the driver wrote through the pointer, to be compared with a native run.
void Nested() {
  const Fd console = Open("/dev/tty1");
  std::vector<unipair> pairs(1024, {0xffff, 0xffff});
  unimapdesc map{static_cast<uint16_t>(pairs.size()), pairs.data()};
  Check(ioctl(console.get(), GIO_UNIMAP, &map), "GIO_UNIMAP");
  Expect(map.entries == pairs.data() && map.entry_ct > 0, "no table came back");
  for (const unipair& pair : pairs) std::printf("%x:%x ", pair.unicode, pair.fontpos);
}

}  // namespace

int main(int count, char** words) {
  return RunScenario(
      count, words,
      {{"interrupted", Interrupted}, {"nested", Nested}, {"others-go-on", OthersGoOn}});
}
