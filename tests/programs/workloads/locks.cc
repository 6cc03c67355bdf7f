// Locks and exclusive opens of a Tenstorrent node, or of the file that a second argument names.
#include <sys/file.h>
#include <sys/syscall.h>
#include <sys/time.h>

#include <array>
#include <atomic>
#include <vector>

#include "tests/programs/workloads/workload.h"

using namespace workload;
using namespace std::chrono_literals;

namespace {

const char* node_path = "/dev/tenstorrent/0";

Fd OpenWith(int flags) { return {open(node_path, O_RDWR | flags), "open"}; }

// `wait` must not return before `release` has been called.
void ExpectWaitFor(const std::function<void()>& release, const std::function<int()>& wait) {
  std::atomic<bool> released = false;
  const std::jthread releaser([&] {
    std::this_thread::sleep_for(100ms);
    released = true;
    release();
  });
  Check(wait(), "waiting");
  Expect(released, "it did not wait");
}

void RingOften(int flags) {
  Handle(SIGALRM, [](int) {}, flags);
  const itimerval every{{0, 20'000}, {0, 20'000}};
  Check(setitimer(ITIMER_REAL, &every, nullptr), "setitimer");
}

// The child holds what `take` takes, until it is killed.
pid_t HoldInChild(const std::function<void()>& take) {
  const Fd taken = NewEventFd();
  const pid_t child = Fork([&] {
    take();
    eventfd_write(taken.get(), 1);
    pause();
  });
  eventfd_t count = 0;
  Check(eventfd_read(taken.get(), &count), "read");
  return child;
}

void FlockExcludes() {
  const Fd second = OpenWith(0);
  {
    const Fd first = OpenWith(0);
    Check(flock(first.get(), LOCK_EX), "flock");
    Check(flock(Fd(dup(first.get()), "dup").get(), LOCK_EX | LOCK_NB), "flock of a duplicate");
    ExpectErrno(flock(second.get(), LOCK_SH | LOCK_NB), EWOULDBLOCK, "a second flock");
  }
  Check(flock(second.get(), LOCK_EX | LOCK_NB), "flock after the holder's close");
}

void FlockWaitsForAKilledHolder() {
  const pid_t holder = HoldInChild([] { Check(flock(open(node_path, O_RDWR), LOCK_EX), "flock"); });
  const Fd node = OpenWith(0);
  ExpectWaitFor([&] { kill(holder, SIGKILL); }, [&] { return flock(node.get(), LOCK_EX); });
}

void FlockAndSignals() {
  const Fd first = OpenWith(0);
  const Fd second = OpenWith(0);
  Check(flock(first.get(), LOCK_EX), "flock");
  RingOften(0);
  ExpectErrno(flock(second.get(), LOCK_EX), EINTR, "an interrupted flock");
  RingOften(SA_RESTART);
  ExpectWaitFor([&] { flock(first.get(), LOCK_UN); }, [&] { return flock(second.get(), LOCK_EX); });
}

void FlockHasFewWaiters() {
  const Fd first = OpenWith(0);
  const Fd second = OpenWith(0);
  Check(flock(first.get(), LOCK_EX), "flock");
  std::atomic<int> refused = 0;
  std::vector<std::jthread> waiters(300);
  for (std::jthread& waiter : waiters)
    waiter = std::jthread([&] { refused += flock(second.get(), LOCK_EX) != 0 && errno == ENOLCK; });
  WaitUntil([&] { return refused == 300 - 256; }, "the refusals");
  Check(flock(first.get(), LOCK_UN), "unlocking");
}

void PosixLocksBelongToTheProcess() {
  const Fd node = OpenWith(0);
  const pid_t holder = HoldInChild([&] { Check(lockf(node.get(), F_LOCK, 10), "lockf"); });
  struct flock other{.l_type = F_RDLCK};
  Check(fcntl(node.get(), F_GETLK, &other), "F_GETLK");
  Expect(other.l_type == F_WRLCK && other.l_len == 10 && other.l_pid == holder, "wrong conflict");
  ExpectErrno(lockf(node.get(), F_TEST, 1), EACCES, "F_TEST");
  ExpectWaitFor([&] { kill(holder, SIGKILL); }, [&] { return lockf(node.get(), F_LOCK, 0); });
  InChild([&] { ExpectErrno(lockf(node.get(), F_TLOCK, 0), EAGAIN, "the parent's lock"); });
}

// An open file's lock would conflict even with this process's own.
bool IsLocked(const Fd& node) {
  struct flock found{.l_type = F_WRLCK};
  Check(fcntl(node.get(), F_OFD_GETLK, &found), "F_OFD_GETLK");
  return found.l_type != F_UNLCK;
}

void Lock(int descriptor, off_t start = 0, off_t length = 0, short type = F_WRLCK) {
  struct flock range{.l_type = type, .l_start = start, .l_len = length};
  Check(fcntl(descriptor, F_SETLK, &range), "F_SETLK");
}

constexpr std::array<void (*)(int), 4> kWaysToClose{
    [](int descriptor) { Check(close(descriptor), "close"); },
    [](int descriptor) { Check(fclose(fdopen(descriptor, "r+")), "fclose"); },
    [](int descriptor) { Check(dup2(STDIN_FILENO, descriptor), "dup2"); },
    [](int descriptor) { Check(dup3(STDIN_FILENO, descriptor, 0), "dup3"); }};

void ClosingTheLockingDescriptorUnlocks() {
  const Fd node = OpenWith(0);
  for (const auto way : kWaysToClose) {
    const int copy = dup(node.get());
    Lock(node.get(), 0, 1);
    Lock(copy, 5, 1);
    Expect(IsLocked(node), "no lock");
    way(copy);
    Expect(!IsLocked(node), "a lock outlasted a close");
  }
  Lock(node.get(), 0, 1);
  Lock(OpenWith(0).get(), 5, 1);
  Expect(!IsLocked(node), "a lock outlasted the last close of another file");
}

void ClosingAnotherDescriptorUnlocks() {
  const Fd node = OpenWith(0);
  for (const auto way : kWaysToClose) {
    const int other = dup(node.get());
    Lock(node.get());
    Check(dup2(other, other), "dup2");
    ExpectErrno(dup2(-1, other), EBADF, "dup2");
    ExpectErrno(dup3(STDIN_FILENO, other, -1), EINVAL, "dup3");
    Expect(IsLocked(node), "a dup that closed nothing took the lock");
    way(other);
    Expect(!IsLocked(node), "a lock outlasted a close");
  }
}

void PosixLocksOutlastExec() {
  for (const int flags : {0, O_CLOEXEC}) {
    const Fd node = OpenWith(flags);
    std::array<int, 2> started{};
    Check(pipe(started.data()), "pipe");
    const pid_t holder = Fork([&] {
      Lock(node.get());
      dup2(started[1], STDOUT_FILENO);
      execl("/bin/sh", "sh", "-c", "echo; exec sleep 60", nullptr);
    });
    char line = 0;
    Check(read(started[0], &line, 1), "read");
    const bool was_locked = IsLocked(node);
    kill(holder, SIGKILL);
    Reap(holder);
    Expect(was_locked == (flags == 0), "exec must unlock just if it closes the descriptor");
    Expect(!IsLocked(node), "a lock outlasted its process");
  }
}

void PosixLocksOutlastTheMainThread() {
  const Fd node = OpenWith(0);
  const pid_t holder = Fork([&] {
    Lock(node.get());
    std::thread(pause).detach();
    syscall(SYS_exit, 0);
  });
  const std::string directory = "/proc/" + std::to_string(holder) + "/cwd";
  WaitUntil([&] { return access(directory.c_str(), F_OK) != 0; }, "the main thread's exit");
  const bool was_locked = IsLocked(node);
  kill(holder, SIGKILL);
  Expect(was_locked, "the lock went with the main thread");
}

void RecordLocksAreMerged() {
  const Fd node = OpenWith(0);
  Lock(node.get(), 9, 3, F_RDLCK);
  Lock(node.get(), 6, 3);
  Lock(node.get(), 1, 2);
  Lock(node.get(), 3, 4);
  Lock(node.get(), 9, 3, F_RDLCK);
  struct flock found{.l_type = F_RDLCK};
  Check(fcntl(node.get(), F_OFD_GETLK, &found), "F_OFD_GETLK");
  Expect(found.l_start == 1 && found.l_len == 8, "three locks did not become one");
}

void RecordLocksAreLimited() {
  const Fd node = OpenWith(0);
  struct flock range{.l_type = F_WRLCK, .l_len = 3};
  while (range.l_start < 100'000 && fcntl(node.get(), F_OFD_SETLK, &range) == 0) range.l_start += 4;
  Expect(errno == ENOLCK && range.l_start == 4096, "the limit is not 1024");
  range = {.l_type = F_UNLCK, .l_start = 1, .l_len = 1};
  ExpectErrno(fcntl(node.get(), F_OFD_SETLK, &range), ENOLCK, "splitting a lock");
}

void OpenExclusively() {
  const int plain = Check(open(node_path, O_RDWR), "open");
  ExpectErrno(open(node_path, O_RDWR | O_EXCL | O_NONBLOCK), EAGAIN, "O_EXCL beside another file");
  int exclusive = -1;
  ExpectWaitFor([&] { close(plain); },
                [&] { return exclusive = open(node_path, O_RDWR | O_EXCL); });
  ExpectErrno(open(node_path, O_RDONLY | O_NONBLOCK), EAGAIN, "an open beside O_EXCL");
  RingOften(0);
  ExpectErrno(open(node_path, O_RDWR), EINTR, "an interrupted open");
  Check(close(exclusive), "close");
  OpenWith(O_NONBLOCK);
}

}  // namespace

int main(int count, char** words) {
  if (count > 2) node_path = words[2];
  return RunScenario(
      count, words,
      {{"flock-excludes", FlockExcludes},
       {"flock-waits-for-a-killed-holder", FlockWaitsForAKilledHolder},
       {"flock-and-signals", FlockAndSignals},
       {"flock-has-few-waiters", FlockHasFewWaiters},
       {"posix-locks-belong-to-the-process", PosixLocksBelongToTheProcess},
       {"closing-the-locking-descriptor-unlocks", ClosingTheLockingDescriptorUnlocks},
       {"closing-another-descriptor-unlocks", ClosingAnotherDescriptorUnlocks},
       {"posix-locks-outlast-exec", PosixLocksOutlastExec},
       {"posix-locks-outlast-the-main-thread", PosixLocksOutlastTheMainThread},
       {"record-locks-are-merged", RecordLocksAreMerged},
       {"record-locks-are-limited", RecordLocksAreLimited},
       {"open-exclusively", OpenExclusively}});
}
