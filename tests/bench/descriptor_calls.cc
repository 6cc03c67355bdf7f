// Times the calls other than ioctl and mmap: on a disk, if one is named, or else on ordinary files.
#include <poll.h>
#include <sys/stat.h>

#include "tests/bench/timing.h"

namespace {

using namespace bench;

// The median time of a call, which must return `expected`.
double TimeCalls(long expected, const auto& call) {
  constexpr int kBatch = 10;
  std::vector<double> samples(100);
  for (double& sample : samples) {
    sample = Time([&] {
      for (int made = 0; made < kBatch; ++made) Expect(call() == expected, "a call went wrong");
    });
  }
  return Percentile(samples, 50) / kBatch;
}

double TimePoll(int descriptor) {
  std::vector<pollfd> entries{{descriptor, POLLIN, 0}};  // on the heap, which costs more
  return TimeCalls(1, [&] { return poll(entries.data(), 1, -1); });
}

double TimeLock(int descriptor) {
  struct flock lock{.l_type = F_WRLCK};
  return TimeCalls(0, [&] { return fcntl(descriptor, F_SETLK, &lock); });
}

void MeasureDisk(const char* node) {
  const Fd disk = Open(node);
  std::vector<char> room(size_t{1} << 20);
  const auto time_read = [&](size_t size) {
    return TimeCalls(static_cast<long>(size),
                     [&] { return pread(disk.get(), room.data(), size, 0); });
  };
  struct stat status{};
  Tell({{"pread of 4 KiB", time_read(kPage)},
        {"pread of 1 MiB", time_read(room.size())},
        {"fstat", TimeCalls(0, [&] { return fstat(disk.get(), &status); })},
        {"poll", TimePoll(disk.get())},
        {"record lock", TimeLock(disk.get())}});
}

void MeasureOrdinaryFiles() {
  const Fd file(memfd_create("plain", 0), "memfd_create");
  const Fd empty(eventfd(0, EFD_NONBLOCK), "eventfd");
  eventfd_t count = 0;
  Tell({{"empty read", TimeCalls(-1, [&] { return read(empty.get(), &count, sizeof(count)); })},
        {"poll", TimePoll(file.get())},
        {"record lock", TimeLock(file.get())}});
}

}  // namespace

int main(int count, char** words) {
  return Report([&] { count > 1 ? MeasureDisk(words[1]) : MeasureOrdinaryFiles(); });
}
