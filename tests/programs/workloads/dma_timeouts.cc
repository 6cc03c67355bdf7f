// After DMA of private memory, a wait ends when its time is up or a handler runs, and only then.
#include <sys/epoll.h>
#include <sys/sem.h>
#include <sys/socket.h>

#include <array>
#include <latch>
#include <list>

#include "tests/programs/workloads/disturbances.h"

using namespace dma_scenarios;
using namespace std::chrono_literals;

namespace {

using Milliseconds = std::chrono::milliseconds;

timespec AsTimespec(Milliseconds time) { return {time / 1s, time % 1s / 1ns}; }

// Keeps errno across the clean-up of a call's objects.
long Outcome(long result) { return result < 0 ? -errno : result; }

long EpollWait(Milliseconds time) {
  const Fd epoll(epoll_create1(0), "epoll_create1");
  epoll_event event{};
  return Outcome(epoll_wait(epoll.get(), &event, 1, static_cast<int>(time.count())));
}

long Poll(Milliseconds time) { return Outcome(poll(nullptr, 0, static_cast<int>(time.count()))); }

long Receive(Milliseconds time) {
  std::array<int, 2> ends{};
  Check(socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()), "socketpair");
  const Fd near(ends[0], "near end");
  const Fd far(ends[1], "far end");
  const timeval limit{time / 1s, time % 1s / 1us};
  Check(setsockopt(near.get(), SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit), "SO_RCVTIMEO");
  char byte = 0;
  return Outcome(recv(near.get(), &byte, 1, 0));
}

long SigTimedWait(Milliseconds time) {
  sigset_t never_sent;
  sigemptyset(&never_sent);
  sigaddset(&never_sent, SIGUSR2);
  const timespec limit = AsTimespec(time);
  return Outcome(sigtimedwait(&never_sent, nullptr, &limit));
}

long SemTimedOp(Milliseconds time) {
  const int semaphore = Check(semget(IPC_PRIVATE, 1, 0600), "semget");
  sembuf take{0, -1, 0};
  const timespec limit = AsTimespec(time);
  const long outcome = Outcome(semtimedop(semaphore, &take, 1, &limit));
  Check(semctl(semaphore, 0, IPC_RMID), "IPC_RMID");
  return outcome;
}

struct Wait {
  const char* name;
  long (*call)(Milliseconds time);
  long on_timeout;
};

constexpr std::array<Wait, 5> kWaits{{{"epoll_wait", EpollWait, 0},
                                      {"poll", Poll, 0},
                                      {"recv", Receive, -EAGAIN},
                                      {"sigtimedwait", SigTimedWait, -EAGAIN},
                                      {"semtimedop", SemTimedOp, -EAGAIN}}};

// A thread with children of its own, which makes one wait when it is told to.
class Waiter {
 public:
  Waiter(const Wait& wait, Milliseconds time)
      : wait_(wait), time_(time), thread_([this] { Run(); }) {
    ready_.wait();
  }
  Waiter(const Waiter&) = delete;
  Waiter& operator=(const Waiter&) = delete;
  ~Waiter() { dismissed_.count_down(); }

  void Start() {
    started_.count_down();
    call_.AwaitSleep();
  }

  Children& children() { return *children_; }
  [[nodiscard]] const WatchedCall& call() const { return call_; }

  void ExpectTimeout() const {
    Require(call_.has_returned(), "does not time out");
    ExpectOutcome(wait_.on_timeout);
    // Sockets count in ticks of up to 10 ms.
    Require(took_ >= time_ - 10ms, "timed out early");
  }

  void ExpectOutcome(long wanted) const {
    Require(outcome_ == wanted, "gave " + std::to_string(outcome_));
  }

 private:
  void Require(bool condition, const std::string& problem) const {
    if (!condition) throw std::runtime_error(wait_.name + (" " + problem));
  }

  void Run() {
    Children children;
    children_ = &children;
    ready_.count_down();
    started_.wait();
    call_.Make([this] {
      const auto start = std::chrono::steady_clock::now();
      outcome_ = wait_.call(time_);
      took_ = std::chrono::steady_clock::now() - start;
      return outcome_;
    });
    // A thread blocks signals as it exits. Even natively, its SIGCHLD would then wake another.
    dismissed_.wait();
  }

  const Wait& wait_;
  Milliseconds time_;
  std::latch ready_{1};
  std::latch started_{1};
  std::latch dismissed_{1};
  Children* children_ = nullptr;
  WatchedCall call_;
  long outcome_ = 0;
  std::chrono::nanoseconds took_{};
  Sibling thread_;
};

// The waits run side by side to save time. The children are forked before the memory is used,
// since a fork would give it back.
std::list<Waiter> StartWaits(Milliseconds time, Phase phase, Device& device) {
  std::list<Waiter> waiters;
  for (const Wait& wait : kWaits) waiters.emplace_back(wait, time);
  const int failed = Report([&] { BringTo(phase, device, Filled(Map(kPage), 'p')); });
  if (failed) _exit(failed);  // The waiters could not be joined.
  for (Waiter& waiter : waiters) waiter.Start();
  return waiters;
}

// The limit is a count of disturbances and not a time, so a stalled machine cannot fail this.
void TimeoutsFire(Disturbance how, Phase phase) {
  constexpr Milliseconds kTimeout = 200ms;
  constexpr Milliseconds kPause = 8ms;
  constexpr long kRounds = 10 * kTimeout / (kPause * std::ssize(kWaits));
  Device device;
  std::list<Waiter> waiters = StartWaits(kTimeout, phase, device);
  const auto has_returned = [](const Waiter& waiter) { return waiter.call().has_returned(); };
  for (long round = 0; round < kRounds && !std::ranges::all_of(waiters, has_returned); ++round) {
    for (Waiter& waiter : waiters) {
      Disturb(how, phase, device, waiter.children());
      std::this_thread::sleep_for(kPause);
    }
  }
  int failures = 0;
  for (const Waiter& waiter : waiters) failures += Report([&] { waiter.ExpectTimeout(); });
  Expect(failures == 0, "a wait went wrong");
}

void Interrupted(Phase phase) {
  Device device;
  std::list<Waiter> waiters = StartWaits(2 * kDeviceTimeout, phase, device);
  for (Waiter& waiter : waiters) {
    Disturb(Disturbance::kChildExits, phase, device, waiter.children());
    Disturb(Disturbance::kSiblingMaps, phase, device, waiter.children());
    Expect(!waiter.call().has_returned(), "a wait ended before its handler ran");
    // SA_RESTART restarts none of these calls.
    waiter.call().Interrupt(SA_RESTART);
    waiter.ExpectOutcome(-EINTR);
  }
}

}  // namespace

int main(int count, char** words) {
  const auto phases = {Phase::kPinned, Phase::kUnmapped};
  Scenarios all;
  for (const auto& [name, how] : Disturbances()) {
    all.Add(name, phases, [how](Phase phase) { TimeoutsFire(how, phase); });
  }
  all.Add("handler", phases, Interrupted);
  return all.Run(count, words);
}
