#include "proxy/seccomp/trapped_call.h"

#include "proxy/os/process.h"

namespace devgate {

TrappedCall::TrappedCall(const Listener& listener, const Notification& notification,
                         EscortClient& escort, WaitingTasks& waiting, size_t thread, bool may_block)
    : listener_(listener),
      notification_(notification),
      escort_(escort),
      waiting_(waiting),
      thread_(thread),
      slot_(waiting.by_thread.at(thread)),
      may_block_(may_block) {
  if (may_block_) slot_ = task();
}

// A task that was never listed as waiting can move at any time.
std::shared_lock<std::shared_mutex> TrappedCall::stop_waiting() {
  if (!may_block_) return {};
  std::shared_lock lock(waiting_.motion);
  slot_ = 0;
  return lock;
}

bool TrappedCall::still_waiting() const {
  return state_ == State::kParked || listener_.still_waiting(notification_);
}

SysResult<> TrappedCall::seize(Seizure& seizure) {
  if (state_ != State::kNotified) return fail(EBUSY);
  TRY(seizure.seize());
  slot_ = 0;
  // If the caller has died, the escort holds whichever task has its id now, and must let it be.
  const auto answered = listener_.answer(notification_, -ENOSYS);
  state_ = answered ? State::kParked : State::kAbandoned;
  return answered;
}

SysResult<int> TrappedCall::add_descriptor(int descriptor) const {
  if (state_ != State::kNotified) return fail(EBUSY);
  return listener_.add_descriptor(notification_, descriptor);
}

void TrappedCall::answer(int64_t result) {
  const State state = std::exchange(state_, State::kAnswered);
  if (state == State::kParked) escort_.release(task(), result);
  if (state == State::kAbandoned) escort_.release(task(), std::nullopt);
  if (state != State::kNotified) return;
  const auto moving = stop_waiting();
  std::ignore = listener_.answer(notification_, result);  // fails only if the task has died
}

void TrappedCall::not_ours() {
  if (std::exchange(state_, State::kAnswered) != State::kNotified) return;
  const auto moving = stop_waiting();
  std::ignore = listener_.let_kernel_run(notification_);
}

SysResult<> TrappedCall::answer_with_descriptor(int descriptor, bool close_on_exec) {
  if (state_ != State::kNotified) return fail(EBUSY);
  const auto moving = stop_waiting();
  TRY(listener_.answer_with_descriptor(notification_, descriptor, close_on_exec));
  state_ = State::kAnswered;
  return {};
}

// ERESTARTSYS would reach the program if another thread took the signal first. After a ptrace stop
// the kernel always deals with it.
void TrappedCall::answer_restartable() {
  bool stopped = false;
  if (state_ == State::kNotified) {
    Seizure seizure(escort_, task());
    stopped = seize(seizure).has_value();
  }
  answer(stopped ? -kRestartSys : -EINTR);
}

}  // namespace devgate
