// One trapped system call, from its notification to its answer.
#pragma once

#include <array>
#include <atomic>
#include <optional>

#include "proxy/os/listener.h"
#include "proxy/worker/task/tracer_client.h"

namespace devgate::task {

// The tasks that wait for an answer, indexed by the worker thread that serves each. A task is
// removed before it is answered.
using WaitingTasks = std::array<std::atomic<pid_t>, tracer::kMaxBlockedTids>;

// Names the failed step in the refusal when a task cannot be seized.
inline constexpr std::string_view kCannotTrace =
    "tracing the caller (to use a debugger, link the program dynamically and run it without "
    "--no-preload)";

class TrappedCall {
 public:
  TrappedCall(const os::Listener& listener, const os::Notification& notification,
              TracerClient& tracer, WaitingTasks& waiting, size_t thread);

  // Wraps the call of a thread or process that this call's task created while this call waits.
  TrappedCall for_child(const os::Notification& notification) const;

  // The program's own call, even while its task is in the stub.
  const os::Notification& notification() const { return notification_; }
  pid_t task() const { return notification_.task; }
  TracerClient& tracer() const { return tracer_; }
  WaitingTasks& waiting() const { return waiting_; }

  // While this is true the task's id has not been reused, so earlier reads by that id were valid.
  bool still_waiting() const;

  // Records that the task was sent into the stub, and now waits in the stub's `request`.
  void rejoin(const os::Notification& request);
  // Empty unless the task is in the stub.
  const std::optional<os::Notification>& stub_request() const { return stub_request_; }

  // Moves the task from its notification to a ptrace stop, where it then gets its answer.
  SysResult<> seize(PtraceSession& session);

  // Installs a descriptor in the task, and returns its number there.
  SysResult<int> add_descriptor(int descriptor, bool close_on_exec) const;

  // Only the first of the following answers has any effect. A negative result is an errno.
  void answer(int64_t result);
  void pass_through();
  SysResult<> answer_with_descriptor(int descriptor, bool close_on_exec);

  // Ends the call as ERESTARTSYS does: with EINTR or a restart, as the signal's handler asks.
  void answer_restartable();

 private:
  enum class State : uint8_t { kNotified, kParked, kAbandoned, kAnswered };

  const os::Notification& current() const { return stub_request_ ? *stub_request_ : notification_; }
  void set_state(State state);

  const os::Listener& listener_;
  os::Notification notification_;
  std::optional<os::Notification> stub_request_;
  TracerClient& tracer_;
  WaitingTasks& waiting_;
  size_t thread_;
  bool listed_ = true;  // in `waiting_`, while it waits
  State state_ = State::kNotified;
};

}  // namespace devgate::task
