// A device's ioctl treats its caller as any driver does. It needs the TPU and MI210 models.
// Natively a pipe stands in for them.
#include <sys/time.h>

#include <array>
#include <bit>
#include <latch>
#include <list>

#include "drivers/amd/common/abi.h"
#include "tests/programs/workloads/dma_scenarios.h"

using namespace dma_scenarios;
using namespace devgate::drivers::tpu;

namespace {

class Target {
 public:
  Target() {
    if (access(tpu_client::kNode, F_OK) == 0) {
      tpu_.emplace();
      kfd_.emplace(open("/dev/kfd", O_RDWR | O_CLOEXEC), "open /dev/kfd");
    } else {
      Check(pipe(pipe_.data()), "pipe");
    }
  }

  // Stores to its argument, and never sleeps. The TPU's policy allows no call with an output.
  int Ask(void* argument) const {
    return kfd_ ? ioctl(kfd_->get(), devgate::drivers::amd::AMDKFD_IOC_GET_VERSION, argument)
                : ioctl(pipe_[0], FIONREAD, argument);
  }

  // Puts a valid argument for Change at `place`.
  void Prepare(char* place) const {
    const gasket_page_table_ioctl request{0, kPage, reinterpret_cast<uintptr_t>(buffer_.data()), 0};
    const auto bytes = std::bit_cast<std::array<char, sizeof request>>(request);
    if (tpu_) {
      std::ranges::copy(bytes, place);
    } else {
      std::fill_n(place, sizeof(int), 1);
    }
  }

  int Change(const void* argument) const {
    return tpu_ ? ioctl(tpu_->fd(), GASKET_IOCTL_MAP_BUFFER, argument)
                : ioctl(pipe_[0], FIONBIO, argument);
  }

  [[nodiscard]] bool has_changed() const {
    return tpu_ ? tpu_->Journal(journal::kMappedPages) != 0
                : (fcntl(pipe_[0], F_GETFL) & O_NONBLOCK) != 0;
  }

 private:
  std::optional<tpu_client::Tpu> tpu_;
  std::optional<Fd> kfd_;
  std::array<int, 2> pipe_{};
  std::span<char> buffer_ = Map(kPage);
};

void Protect(std::span<char> memory, int protection) {
  Check(mprotect(memory.data(), memory.size(), protection), "mprotect");
}

void ProtectedOutput(int protection) {
  const Target target;
  const auto page = Filled(Map(kPage), 'p');
  Protect(page, protection);
  ExpectErrno(target.Ask(page.data()), EFAULT, "output to a protected page");
  Protect(page, PROT_READ | PROT_WRITE);
  Expect(IsAll(page, 'p'), "the protected page changed");
  Check(target.Ask(page.data()), "output to a writable page");
  Expect(!IsAll(page, 'p'), "the call gives no output");
}

// The first `readable` bytes of the argument lie before the protected page.
void ProtectedInput(size_t readable) {
  const Target target;
  const auto memory = Map(2 * kPage);
  char* const argument = &memory[kPage - readable];
  target.Prepare(argument);
  Protect(memory.subspan(kPage), PROT_NONE);
  ExpectErrno(target.Change(argument), EFAULT, "input from a protected page");
  Expect(!target.has_changed(), "the refused call had an effect");
  Protect(memory, PROT_READ);
  Check(target.Change(argument), "input from a read-only page");
  Expect(target.has_changed(), "the call has no effect");
}

void FailureThroughSyscall() {
  int bytes = 0;
  Expect(syscall(SYS_ioctl, -1, FIONREAD, &bytes) == -1L && errno == EBADF, "it does not give -1");
}

void MaskAlarm(int how) {
  sigset_t alarm;
  sigemptyset(&alarm);
  sigaddset(&alarm, SIGALRM);
  pthread_sigmask(how, &alarm, nullptr);
}

void SetTimer(suseconds_t period) {
  const itimerval timer{{0, period}, {0, period}};
  Check(setitimer(ITIMER_REAL, &timer, nullptr), "setitimer");
}

// There are more threads than the ring has slots.
void CallInThreads(const Target& target) {
  constexpr int kThreads = 64;
  std::atomic<bool> stop = false;
  std::latch started(kThreads + 1);
  std::list<Sibling> threads;
  for (int i = 0; i < kThreads; ++i) {
    threads.emplace_back([&] {
      MaskAlarm(SIG_UNBLOCK);
      started.arrive_and_wait();
      for (uint64_t answer = 0; !stop;) Check(target.Ask(&answer), "ioctl");
    });
  }
  started.arrive_and_wait();
  std::this_thread::sleep_for(std::chrono::milliseconds(100));
  stop = true;
}

// Only a dynamic program can pass this. Slots run out most often as the threads start.
void ThreadsUnderTimer() {
  static std::atomic<int> ticks = 0;
  const Target target;
  Handle(SIGALRM, [](int) { ++ticks; }, 0);
  MaskAlarm(SIG_BLOCK);  // The main thread would take most ticks.
  SetTimer(1000);
  for (int round = 0; round < 5; ++round) CallInThreads(target);
  SetTimer(0);
  Expect(ticks > 0, "the timer never fired");
}

}  // namespace

int main(int count, char** words) {
  return RunScenario(count, words,
                     {{"failure-through-syscall", FailureThroughSyscall},
                      {"input-half-unreadable", [] { ProtectedInput(2); }},
                      {"input-unreadable", [] { ProtectedInput(0); }},
                      {"output-inaccessible", [] { ProtectedOutput(PROT_NONE); }},
                      {"output-read-only", [] { ProtectedOutput(PROT_READ); }},
                      {"threads-under-timer", ThreadsUnderTimer}});
}
