// A proxy descriptor on the TPU model behaves as a real node's would.
#include <spawn.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>

#include <array>
#include <vector>

#include "tests/programs/workloads/tpu_client.h"

using namespace tpu_client;

namespace {

constexpr int kInherited = 40;
std::atomic<long> signals_seen = 0;

void Duplicates() {
  const int first = Check(open(kNode, O_RDWR), "open");
  const auto journal = MapJournal(first);
  Check(TryMapBuffer(first, Map(kPage).data(), kPage, 0), "MAP_BUFFER");
  const int second = Check(fcntl(first, F_DUPFD, 100), "dup");
  close(first);
  ExpectErrno(Poke(first), EBADF, "ioctl on the closed number");
  Check(Poke(second), "ioctl on the copy");
  Expect(Register(journal, journal::kMappedPages) == 1, "closing one copy was a last close");

  Check(dup2(Open("/dev/null").get(), second), "dup2");
  ExpectErrno(Poke(second), ENOTTY, "ioctl on the reused number");
  WaitUntil([&] { return Register(journal, journal::kMappedPages) == 0; }, "the last close");
}

void ForkedChild() {
  const Tpu tpu;
  InChild([&] {
    // The driver ties ownership to a process, but lets any holder map registers.
    ExpectErrno(Poke(tpu.fd()), EPERM, "a child's ioctl");
    ExpectErrno(open(kNode, O_RDWR), EPERM, "a child's open");
    MapBar2(tpu.fd(), dma::kChipMemory, kPage)[0] = 'a';
    tpu.chip_memory()[1] = 'b';
    close(tpu.fd());
  });
  Expect(tpu.chip_memory()[0] == 'a' && tpu.chip_memory()[1] == 'b', "the child's stores are lost");
  Check(Poke(tpu.fd()), "the parent's ioctl");
}

void Exec() {
  const Tpu tpu;
  tpu.MapBuffer(Map(kPage), 0);
  Check(dup2(tpu.fd(), kInherited), "dup2");
  Check(dup3(tpu.fd(), kInherited + 1, O_CLOEXEC), "dup3");
  Check(execl("/proc/self/exe", "lifecycle", "exec", "again", nullptr), "exec");
}

void AfterExec() {
  ExpectErrno(Poke(kInherited + 1), EBADF, "ioctl on a close-on-exec descriptor");
  Check(TryMapBuffer(kInherited, Map(kPage).data(), kPage, kPage), "MAP_BUFFER after exec");
  Expect(Register(MapJournal(kInherited), journal::kMappedPages) == 2, "a mapping was lost");
}

// The child makes a trapped call while it still runs in its parent's memory.
void Spawn() {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_RDWR, 0);
  std::string name = "lifecycle";
  std::string scenario = "interrupt";
  std::array<char*, 3> words{name.data(), scenario.data(), nullptr};
  pid_t child = 0;
  Expect(posix_spawn(&child, "/proc/self/exe", &actions, nullptr, words.data(), environ) == 0,
         "spawn");
  Expect(Reap(child) == 0, "the child failed");
}

void Interrupt() {
  const Tpu tpu;
  ExpectErrno(TryRegisterInterrupt(tpu.fd(), 99, kInterruptSource), EBADF, "a closed eventfd");
  ExpectErrno(TryRegisterInterrupt(tpu.fd(), tpu.fd(), kInterruptSource), EINVAL, "no eventfd");
  const Fd event = NewEventFd();
  Check(TryRegisterInterrupt(tpu.fd(), event.get(), kInterruptSource), "REGISTER_INTERRUPT");
  Expect(tpu.Transfer(dma::kToChip, 0, 0, kInterruptSource) == 0, "DMA failed");
  Expect(AwaitInterrupt(event.get()) == 1, "too many interrupts");
}

void Threads() {
  constexpr uint64_t kThreads = 8;
  constexpr uint64_t kRounds = 20;
  const Tpu tpu;
  std::atomic<int> failures = 0;
  Register(tpu.chip_memory(), 0) = 0;
  const auto work = [&](uint64_t index) {
    for (uint64_t round = 0; round < kRounds; ++round) {
      const auto buffer = Map(kPage);
      tpu.MapBuffer(buffer, index * kPage);
      ++Register(MapBar2(tpu.fd(), dma::kChipMemory, kPage), 0);
      tpu.UnmapBuffer(kPage, index * kPage);
      Check(munmap(buffer.data(), kPage), "munmap");
    }
  };
  {
    std::vector<std::jthread> threads;
    threads.reserve(kThreads);
    for (uint64_t index = 0; index < kThreads; ++index) {
      threads.emplace_back([&, index] { failures += Report([&] { work(index); }); });
    }
  }
  Expect(failures == 0, "a thread failed");
  Expect(tpu.IoctlsSeen() == 2 * kThreads * kRounds, "calls were lost or doubled");
  Expect(Register(tpu.chip_memory(), 0) == kThreads * kRounds, "a mapping showed other pages");
}

void UnderSignals(int handler_flags) {
  const Tpu tpu;
  Handle(SIGALRM, [](int) { ++signals_seen; }, handler_flags);
  const auto arm = [] {
    const itimerval once{{0, 0}, {0, 20 + (signals_seen % 200)}};
    if (itimerval left{}; getitimer(ITIMER_REAL, &left) == 0 && left.it_value.tv_usec == 0) {
      setitimer(ITIMER_REAL, &once, nullptr);
    }
  };
  uint64_t succeeded = 0;
  const auto attempt = [&](const auto& call) {
    for (arm(); call() != 0; arm()) Expect(errno == EINTR && handler_flags == 0, "a call failed");
    ++succeeded;
  };
  for (uint64_t round = 0; round < 5000 || signals_seen < 500; ++round) {
    attempt([&] { return Poke(tpu.fd()); });
    if (round % 100 != 0) continue;
    // A second run of this one would give EBUSY.
    const auto buffer = Map(kPage);
    attempt([&] { return TryMapBuffer(tpu.fd(), buffer.data(), kPage, round * kPage); });
    if (handler_flags != 0) MapJournal(tpu.fd());
  }
  const std::string counts = std::to_string(tpu.IoctlsSeen()) + " ioctls ran, and " +
                             std::to_string(succeeded) + " returned";
  Expect(tpu.IoctlsSeen() == succeeded, counts.c_str());
}

void ExitWithoutClose() {
  for (int round = 0; round < 20; ++round) {
    const bool killed = round % 2 == 1;
    const int status = Reap(Fork([&] {
      const Tpu tpu;
      Expect(tpu.Journal(journal::kMappedPages) == 0, "the last owner's mapping is still there");
      tpu.MapBuffer(Map(kPage), 0);
      if (killed) std::ignore = raise(SIGKILL);
      _exit(0);
    }));
    Expect(status == (killed ? -SIGKILL : 0), "the next owner failed");
  }
}

void KilledInMidCall() {
  for (int round = 0; round < 40; ++round) {
    const pid_t child = Fork([] {
      const Tpu tpu;
      const std::jthread mapper([&] {
        for (;;) munmap(MapJournal(tpu.fd()).data(), kPage);
      });
      for (uint64_t page = 0;; ++page) tpu.MapBuffer(Map(kPage), page * kPage);
    });
    std::this_thread::sleep_for(std::chrono::microseconds(500 * round));
    kill(child, SIGKILL);
    Expect(Reap(child) == -SIGKILL, "the next owner failed");
  }
  const Tpu tpu;
  Expect(tpu.Journal(journal::kMappedPages) == 0, "a dead owner's mapping is still there");
}

void Paths() {
  Check(symlink("/dev/../dev/accel0", "/tmp/link"), "symlink");
  Check(Poke(Open("/tmp/link").get()), "through a link");
  ExpectErrno(open("/tmp/link", O_RDWR | O_NOFOLLOW), ELOOP, "O_NOFOLLOW");
  const Fd dir(open("/dev", O_PATH), "open /dev");
  Check(Poke(Fd(openat(dir.get(), "accel0", O_RDWR), "openat").get()), "through a folder");
  Check(chdir("/dev"), "chdir");
  const Fd plain(static_cast<int>(syscall(SYS_open, "./accel0", O_RDWR)), "open");
  Expect(fcntl(plain.get(), F_GETFD) == 0, "close-on-exec was not asked for");
  Expect(fcntl(Open(kNode).get(), F_GETFD) == FD_CLOEXEC, "close-on-exec was asked for");
  char byte = 0;
  ExpectErrno(read(plain.get(), &byte, 1), EINVAL, "read");
  ExpectErrno(open("/dev/accel1", O_RDWR), ENOENT, "a device that is not granted");
}

void BadPointers() {
  const Tpu tpu;
  const auto pages = Map(2 * kPage);
  Check(munmap(&pages[kPage], kPage), "munmap");
  const auto edge = reinterpret_cast<uintptr_t>(&pages[kPage - 8]);
  for (const uintptr_t address : {uintptr_t{0}, edge, uintptr_t{1} << 63, ~uintptr_t{7}}) {
    ExpectErrno(ioctl(tpu.fd(), GASKET_IOCTL_MAP_BUFFER, address), EFAULT, "a bad argument");
  }
  ExpectErrno(TryMapBuffer(tpu.fd(), pages.data(), 2 * kPage, 0), EFAULT, "a range with a hole");
  ExpectErrno(TryMapBuffer(tpu.fd(), Map(kPage, PROT_READ).data(), kPage, 0), EFAULT, "read-only");
  ExpectErrno(TryMapBuffer(tpu.fd(), Map(kPage, PROT_NONE).data(), kPage, 0), EFAULT, "PROT_NONE");
  ExpectErrno(syscall(SYS_open, nullptr, O_RDWR), EFAULT, "a null path");
  Expect(tpu.IoctlsSeen() == 0, "a bad call reached the model");
  tpu.MapBuffer(pages.first(kPage), 0);
}

void DescriptorLimit() {
  const rlimit limit{3, 64};
  Check(setrlimit(RLIMIT_NOFILE, &limit), "setrlimit");
  ExpectErrno(open(kNode, O_RDWR), EMFILE, "open with no free number");
  close(STDIN_FILENO);
  InChild([] { Check(open(kNode, O_RDWR), "the failed open left an owner behind"); });
}

}  // namespace

int main(int count, char** words) {
  return RunScenario(count, words,
                     {{"bad-pointers", BadPointers},
                      {"descriptor-limit", DescriptorLimit},
                      {"duplicates", Duplicates},
                      {"exec", count > 2 ? AfterExec : Exec},
                      {"exit-without-close", ExitWithoutClose},
                      {"fork", ForkedChild},
                      {"interrupt", Interrupt},
                      {"killed-in-mid-call", KilledInMidCall},
                      {"paths", Paths},
                      {"signals-restart", [] { UnderSignals(SA_RESTART); }},
                      {"signals-no-restart", [] { UnderSignals(0); }},
                      {"spawn", Spawn},
                      {"threads", Threads}});
}
