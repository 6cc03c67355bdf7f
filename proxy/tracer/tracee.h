// ptrace, and system calls made by a traced task on the tracer's behalf.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>

#include "policy/base/result.h"
#include "proxy/os/process.h"
#include "proxy/tracer/registers.h"

namespace devgate::tracer {

struct Stop {
  int signal = 0;
  int event = 0;  // PTRACE_EVENT_*, or 0

  bool is_syscall() const;
  bool is_group_stop() const;
  bool is_clone_event() const;
};

// A system call that a task has stopped in, before making it.
struct Entry {
  stub::Call call;
  uint64_t rip = 0;
  bool is_native = false;
};

class Tracee {
 public:
  Tracee(pid_t id, int child_signals) : id_(id), child_signals_(child_signals) {}

  pid_t id() const { return id_; }

  // Attaches if need be, and asks for a stop. Returns whether the task was attached already.
  SysResult<bool> interrupt() const;
  // Safe for an id that may have been reused, since the id of an attached task cannot be.
  bool interrupt_if_attached() const;

  // Fails with ESRCH if the task dies. The task is left unreaped, so that its id cannot be reused
  // yet. If the task does not stop by the deadline, its process is killed.
  SysResult<Stop> wait() const;

  SysResult<Registers> registers() const;
  SysResult<> set_registers(Registers registers) const;
  SysResult<uint64_t> signal_mask() const;
  SysResult<> set_signal_mask(uint64_t mask) const;
  SysResult<pid_t> new_task() const;   // at a clone event
  uint64_t rseq_area() const;          // 0 if it has none
  std::optional<Entry> entry() const;  // empty at any other stop

  void run_to_syscall(int signal = 0) const;
  void stay_in_group_stop() const;
  void detach(int signal) const;
  tl::unexpected<Errno> kill_process() const;

 private:
  pid_t id_;
  int child_signals_;
};

// Injects system calls into a task that is stopped just after one. The sandbox can rewrite the
// instruction at any time, so each call is checked on entry, and a mismatch kills the process.
class Injector {
 public:
  // Blocks the task's signals until `restore`.
  static SysResult<Injector> begin(Tracee task);

  std::optional<pid_t> last_child() const { return child_; }

  SysResult<uint64_t> call(int number, const Arguments& args);
  // Returns once the task is dead.
  void exit_task();
  SysResult<> restore() const;

 private:
  Injector(Tracee task, const Registers& saved, uint64_t mask)
      : task_(task), saved_(saved), saved_mask_(mask) {}
  SysResult<> enter(int number, const Arguments& args);
  SysResult<> run_to_syscall_stop();

  Tracee task_;
  Registers saved_;
  uint64_t saved_mask_;
  std::optional<pid_t> child_;
};

}  // namespace devgate::tracer
