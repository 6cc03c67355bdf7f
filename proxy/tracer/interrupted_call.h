// A tracer's stop cuts a sleeping system call short, and so does a signal that a traced task
// ignores. Natively neither would, so the tracer has the task make the rest of the call.
#pragma once

#include <chrono>
#include <optional>

#include "proxy/os/task.h"
#include "proxy/tracer/registers.h"

namespace devgate::tracer {

class InterruptedCall {
 public:
  using Time = std::chrono::steady_clock::time_point;

  // A quick test of whether a call that returned with these registers may have been cut short.
  static bool matches_node_pattern(const Registers& returned);
  // Returns nothing if the call ended normally. The call's timeout, if any, counts from `began`.
  static std::optional<InterruptedCall> of(os::Task task, const Registers& returned, Time began);

  // Takes the registers with which the call, or a later part of it, returned. Returns true after
  // setting them up for the next part, or false after storing the whole call's result in them.
  bool advance(Registers& registers);

  // Whether the next part is simply the whole call again, with no signal waiting to interrupt it.
  bool just_starts_again() const {
    return moved_ == 0 && !deadline_ && task_.has_pending_signal() == false;
  }

  // The registers that end the call between two parts, for a signal that really interrupts it.
  Registers interrupted() const { return ended_with(-EINTR); }

  const os::Task& task() const { return task_; }
  std::optional<Time> deadline() const { return deadline_; }

 private:
  InterruptedCall(os::Task task, const Registers& original)
      : task_(std::move(task)), original_(original) {}

  Registers ended_with(int64_t result) const;
  bool set_up_remainder(Registers& registers) const;

  os::Task task_;
  Registers original_;
  uint64_t moved_ = 0;  // bytes
  std::optional<Time> deadline_;
  int64_t result_at_deadline_ = 0;
};

}  // namespace devgate::tracer
