// Events that natively never wake a sleeping thread, but do once it is traced or stopped.
#pragma once

#include <sched.h>

#include "tests/programs/workloads/dma_scenarios.h"
#include "tests/programs/workloads/proc_self.h"

namespace dma_scenarios {

enum class Disturbance { kChildExits, kSiblingForks, kSiblingMaps };

inline std::map<std::string, Disturbance> Disturbances() {
  return {{"child-exits", Disturbance::kChildExits},
          {"sibling-forks", Disturbance::kSiblingForks},
          {"sibling-maps", Disturbance::kSiblingMaps}};
}

// An endless supply of children for the thread that makes it, which is where their SIGCHLD goes.
// Each child starts the next with CLONE_PARENT, so that this process need not fork again.
class Children {
 public:
  Children()
      : current_(Fork([this] {
          while (tpu_client::AwaitInterrupt(orders_.get()) == kPassOn) {
            const long next =
                Check(syscall(SYS_clone, CLONE_PARENT | SIGCHLD, 0, 0, 0, 0), "clone");
            if (next == 0) continue;
            eventfd_write(successor_.get(), static_cast<eventfd_t>(next));
            return;
          }
        })) {}
  Children(const Children&) = delete;
  Children& operator=(const Children&) = delete;
  ~Children() {
    kill(current_, SIGKILL);
    waitpid(current_, nullptr, 0);
  }

  void EndOne() {
    eventfd_write(orders_.get(), kPassOn);
    const auto next = static_cast<pid_t>(tpu_client::AwaitInterrupt(successor_.get()));
    Expect(Reap(std::exchange(current_, next)) == 0, "a child failed");
  }

 private:
  static constexpr eventfd_t kPassOn = 1;

  Fd orders_ = NewEventFd();
  Fd successor_ = NewEventFd();
  pid_t current_;
};

// Returns when the event is over. A new buffer is left in the same phase as the scenario's first.
inline void Disturb(Disturbance how, Phase phase, Device& device, Children& children) {
  if (how == Disturbance::kChildExits) children.EndOne();
  if (how == Disturbance::kSiblingForks) InChild([] {});
  if (how == Disturbance::kSiblingMaps) BringTo(phase, device, Filled(Map(kPage), 'n'));
}

// One blocking call, as a sibling can watch it.
class WatchedCall {
 public:
  // Keeps the call's errno.
  long Make(const std::function<long()>& call) {
    thread_ = gettid();
    const long result = call();
    returned_ = true;
    return result;
  }

  [[nodiscard]] bool has_returned() const { return returned_; }

  // Also ends if the call has returned, which its maker will then find fault with.
  void AwaitSleep() const {
    WaitUntil([this] { return returned_ || (thread_ != 0 && StateOf(thread_) == 'S'); },
              "the call's sleep");
  }

  // Has a real handler run in the caller, and waits for the call to end.
  void Interrupt(int flags) const {
    Handle(SIGUSR1, [](int) {}, flags);
    AwaitSleep();
    Check(tgkill(getpid(), thread_, SIGUSR1), "tgkill");
    WaitUntil([this] { return has_returned(); }, "the interrupted call's return");
  }

 private:
  std::atomic<pid_t> thread_ = 0;
  std::atomic<bool> returned_ = false;
};

}  // namespace dma_scenarios
