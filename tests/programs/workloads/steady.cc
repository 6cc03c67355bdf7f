// steady: uses a TPU in every way, until a call fails, its input ends or it is killed. It prints a
// line once it is under way, and one that starts with BROKEN if the gate breaks a promise.
#include "tests/programs/workloads/tpu_client.h"

using namespace tpu_client;

namespace {

void Promise(bool kept, const char* what) {
  if (kept) return;
  dprintf(STDOUT_FILENO, "BROKEN: %s\n", what);
  _exit(EXIT_FAILURE);
}

void Work() {
  const Tpu tpu;
  uint64_t made = 0;
  const auto counted = [&](int result, const char* call) {
    Promise(tpu.IoctlsSeen() <= ++made, "a call ran twice, or a forbidden one ran");
    Check(result, call);
  };
  dprintf(STDOUT_FILENO, "up\n");
  for (pollfd input{STDIN_FILENO, POLLIN, 0}; poll(&input, 1, 1) == 0;) {
    Promise(ioctl(tpu.fd(), GASKET_IOCTL_RESET, 3) != 0, "a forbidden call succeeded");
    counted(Poke(tpu.fd()), "a plain call");
    munmap(MapJournal(tpu.fd()).data(), kPage);
    const auto memory = Map(kPage);
    counted(TryMapBuffer(tpu.fd(), memory.data(), kPage, 0), "MAP_BUFFER");
    gasket_page_table_ioctl unmap{0, kPage, 0, 0};
    counted(ioctl(tpu.fd(), GASKET_IOCTL_UNMAP_BUFFER, &unmap), "UNMAP_BUFFER");
    munmap(memory.data(), kPage);
  }
}

}  // namespace

int main() { return Report(Work); }
