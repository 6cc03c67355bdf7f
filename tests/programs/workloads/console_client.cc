// The virtual console's ioctls stand in for an accelerator's: one blocks, one has a nested pointer.
#include <linux/kd.h>
#include <linux/vt.h>
#include <sys/ioctl.h>

#include <atomic>
#include <vector>

#include "tests/programs/workloads/workload.h"

using namespace workload;

namespace {

// No console is ever switched, so this never returns by itself.
int AwaitSwitch(int console) {
  vt_event event{};
  event.event = VT_EVENT_SWITCH;
  return ioctl(console, VT_WAITEVENT, &event);
}

// Prints the signals that it took to end the call. Only the first has SA_RESTART.
void Interrupted() {
  static std::atomic<int> signals = 0;
  const Fd console = Open("/dev/tty1");
  const auto count = [](int number) {
    ++signals;
    if (number == SIGUSR1) alarm(1);
  };
  Handle(SIGUSR1, count, SA_RESTART);
  Handle(SIGALRM, count, 0);
  const std::jthread sender([waiter = pthread_self()] {
    std::this_thread::sleep_for(std::chrono::seconds(1));
    pthread_kill(waiter, SIGUSR1);
  });
  ExpectErrno(AwaitSwitch(console.get()), EINTR, "VT_WAITEVENT");
  std::printf("%d ", signals.load());
}

// The process also exits while its threads are still blocked.
void OthersGoOn() {
  static std::atomic<int> returned = 0;
  const int console = Check(open("/dev/tty1", O_RDWR), "open");
  for (int thread = 0; thread < 8; ++thread) {
    std::thread([console] {
      AwaitSwitch(console);
      ++returned;
    }).detach();
  }
  std::this_thread::sleep_for(std::chrono::milliseconds(500));
  vt_stat state{};
  for (int round = 0; round < 100; ++round)
    Check(ioctl(console, VT_GETSTATE, &state), "VT_GETSTATE");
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
