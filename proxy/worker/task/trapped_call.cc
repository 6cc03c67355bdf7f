#include "proxy/worker/task/trapped_call.h"

#include "proxy/os/process.h"

namespace devgate::task {

TrappedCall::TrappedCall(const os::Listener& listener, const os::Notification& notification,
                         TracerClient& tracer, WaitingTasks& waiting, size_t thread)
    : listener_(listener),
      notification_(notification),
      tracer_(tracer),
      waiting_(waiting),
      thread_(thread) {
  set_state(State::kNotified);
}

TrappedCall TrappedCall::for_child(const os::Notification& notification) const {
  TrappedCall call = *this;
  call.listed_ = false;
  call.notification_ = notification;
  call.rejoin(notification);
  return call;
}

void TrappedCall::set_state(State state) {
  state_ = state;
  if (listed_) waiting_.at(thread_) = state == State::kNotified ? task() : 0;
}

bool TrappedCall::still_waiting() const {
  return state_ == State::kParked || listener_.still_waiting(current());
}

void TrappedCall::rejoin(const os::Notification& request) {
  stub_request_ = request;
  set_state(State::kNotified);
}

SysResult<> TrappedCall::seize(PtraceSession& session) {
  if (state_ != State::kNotified) return fail(EBUSY);
  TRY(session.seize());
  set_state(State::kParked);
  // If the caller has died, the tracer has seized whichever task reused its id, and must release
  // that task unchanged.
  const auto answered = listener_.answer(current(), -ENOSYS);
  if (!answered) set_state(State::kAbandoned);
  return answered;
}

SysResult<int> TrappedCall::add_descriptor(int descriptor, bool close_on_exec) const {
  if (state_ != State::kNotified) return fail(EBUSY);
  return listener_.add_descriptor(current(), descriptor, close_on_exec);
}

void TrappedCall::answer(int64_t result) {
  const State state = state_;
  set_state(State::kAnswered);
  if (state == State::kParked) tracer_.release(task(), result);
  if (state == State::kAbandoned) tracer_.release(task(), std::nullopt);
  // This fails only if the task has died.
  if (state == State::kNotified) std::ignore = listener_.answer(current(), result);
}

void TrappedCall::pass_through() {
  if (state_ != State::kNotified) return;
  set_state(State::kAnswered);
  std::ignore = listener_.let_kernel_run(current());
}

SysResult<> TrappedCall::answer_with_descriptor(int descriptor, bool close_on_exec) {
  if (state_ != State::kNotified) return fail(EBUSY);
  set_state(State::kAnswered);
  const auto answered = listener_.answer_with_descriptor(current(), descriptor, close_on_exec);
  if (!answered) set_state(State::kNotified);
  TRY(answered);
  return {};
}

// ERESTARTSYS would reach the program if another thread took the signal first. After a ptrace stop
// the kernel always deals with it.
void TrappedCall::answer_restartable() {
  bool stopped = false;
  if (state_ == State::kNotified) {
    PtraceSession session(tracer_, task());
    stopped = seize(session).has_value();
  }
  answer(stopped ? -os::kRestartSys : -EINTR);
}

}  // namespace devgate::task
