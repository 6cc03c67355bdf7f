// Locks and exclusive opens of a Tenstorrent node. The flock scenarios work when static too.
#include <sys/file.h>
#include <sys/time.h>

#include <atomic>
#include <vector>

#include "tests/programs/workloads/workload.h"

using namespace workload;
using namespace std::chrono_literals;

namespace {

constexpr const char* kNode = "/dev/tenstorrent/0";

Fd OpenWith(int flags) { return {open(kNode, O_RDWR | flags), "open"}; }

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
  const pid_t holder = HoldInChild([] { Check(flock(open(kNode, O_RDWR), LOCK_EX), "flock"); });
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
  Check(close(dup(node.get())), "close");
  InChild([&] { Check(lockf(node.get(), F_TLOCK, 0), "a lock after any close by its holder"); });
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
  const int plain = Check(open(kNode, O_RDWR), "open");
  ExpectErrno(open(kNode, O_RDWR | O_EXCL | O_NONBLOCK), EAGAIN, "O_EXCL beside another file");
  int exclusive = -1;
  ExpectWaitFor([&] { close(plain); }, [&] { return exclusive = open(kNode, O_RDWR | O_EXCL); });
  ExpectErrno(open(kNode, O_RDONLY | O_NONBLOCK), EAGAIN, "an open beside O_EXCL");
  RingOften(0);
  ExpectErrno(open(kNode, O_RDWR), EINTR, "an interrupted open");
  Check(close(exclusive), "close");
  OpenWith(O_NONBLOCK);
}

}  // namespace

int main(int count, char** words) {
  return RunScenario(count, words,
                     {{"flock-excludes", FlockExcludes},
                      {"flock-waits-for-a-killed-holder", FlockWaitsForAKilledHolder},
                      {"flock-and-signals", FlockAndSignals},
                      {"flock-has-few-waiters", FlockHasFewWaiters},
                      {"posix-locks-belong-to-the-process", PosixLocksBelongToTheProcess},
                      {"record-locks-are-limited", RecordLocksAreLimited},
                      {"open-exclusively", OpenExclusively}});
}
