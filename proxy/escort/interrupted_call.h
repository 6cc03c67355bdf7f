// A tracer's stop cuts a sleeping system call short, and so does a signal that a traced task
// ignores. Natively neither would, so the tracer has the task make the rest of the call.
#pragma once

#include <chrono>
#include <optional>

#include "proxy/escort/registers.h"
#include "proxy/escort/task.h"

namespace devgate::escort {

class InterruptedCall {
 public:
  using Time = std::chrono::steady_clock::time_point;

  // A quick test of the registers with which a call has returned.
  static bool could_be(const Registers& returned);
  // Empty if the call ended of its own accord. Its timeout, if it has one, counts from `began`.
  static std::optional<InterruptedCall> of(Task task, const Registers& returned, Time began);

  // Takes the registers with which the call, or a part of its rest, has returned. Gives true and
  // aims them at the next part, or gives false and leaves the result of the whole call in them.
  bool go_on(Registers& registers);

  // Whether the rest is the whole call once more, with no signal waiting to interrupt it.
  bool just_starts_again() const {
    return moved_ == 0 && !deadline_ && task_.has_pending_signal() == false;
  }

  // The registers with which it ends between two parts, for a signal that does interrupt it.
  Registers interrupted() const { return ended_with(-EINTR); }

  const Task& task() const { return task_; }
  std::optional<Time> deadline() const { return deadline_; }

 private:
  InterruptedCall(Task task, const Registers& original)
      : task_(std::move(task)), original_(original) {}

  Registers ended_with(int64_t result) const;
  bool aim_at_rest(Registers& registers) const;

  Task task_;
  Registers original_;
  uint64_t moved_ = 0;  // bytes
  std::optional<Time> deadline_;
  int64_t result_at_deadline_ = 0;
};

}  // namespace devgate::escort
