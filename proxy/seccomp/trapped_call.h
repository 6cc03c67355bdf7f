// One trapped system call, from its notification to its answer.
#pragma once

#include <array>
#include <atomic>
#include <functional>
#include <optional>
#include <shared_mutex>
#include <vector>

#include "proxy/os/listener.h"
#include "proxy/seccomp/escort_client.h"

namespace devgate {

// The tasks that wait for an answer. None of them moves, and none of their memory is written,
// except under a shared lock on `motion`; so whoever holds it alone may count them as stopped.
struct WaitingTasks {
  std::array<std::atomic<pid_t>, escort::kMaxExcused> by_thread{};
  std::shared_mutex motion;
};

class TrappedCall {
 public:
  TrappedCall(const Listener& listener, const Notification& notification, EscortClient& escort,
              WaitingTasks& waiting, size_t thread, bool may_block);

  const Notification& notification() const { return notification_; }
  pid_t task() const { return notification_.task; }
  size_t thread() const { return thread_; }  // the worker thread that serves it
  EscortClient& escort() const { return escort_; }
  WaitingTasks& waiting() const { return waiting_; }

  // If so, whatever was read through the task's id was this task's.
  bool still_waiting() const;

  // Moves the task from its notification to a ptrace stop, where it then gets its answer.
  SysResult<> seize(Seizure& seizure);

  // Gives the number that the task has it under.
  SysResult<int> add_descriptor(int descriptor) const;

  // Only the first of these has any effect. A negative result is an errno.
  void answer(int64_t result);
  void not_ours();
  SysResult<> answer_with_descriptor(int descriptor, bool close_on_exec);

  // Ends the call as ERESTARTSYS does: with EINTR or a restart, as the signal's handler asks.
  void answer_restartable();

 private:
  enum class State : uint8_t { kNotified, kParked, kAbandoned, kAnswered };

  std::shared_lock<std::shared_mutex> stop_waiting();

  const Listener& listener_;
  Notification notification_;
  EscortClient& escort_;
  WaitingTasks& waiting_;
  size_t thread_;
  std::atomic<pid_t>& slot_;
  bool may_block_;
  State state_ = State::kNotified;
};

}  // namespace devgate
