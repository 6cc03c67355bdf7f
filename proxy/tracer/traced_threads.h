// The threads that the tracer is attached to. It stays attached to a thread only while:
// - its process is *frozen*, for a change to memory that userfaultfd cannot protect;
// - its process is *followed*: it has adopted memory and no preload library, so the tracer stops
//   it at each system call, and redirects those that the worker has to see;
// - it is completing a call that tracing cut short; or
// - it is ending a madvise that the worker has not seen.
#pragma once

#include <chrono>
#include <map>
#include <optional>
#include <span>

#include "proxy/tracer/interrupted_call.h"
#include "proxy/tracer/redirect.h"
#include "proxy/tracer/sandbox.h"

namespace devgate::tracer {

class TracedThreads {
 public:
  TracedThreads(const Sandbox& sandbox, int child_signals)
      : sandbox_(sandbox), child_signals_(child_signals) {}

  Tracee tracee(pid_t id) const { return {id, child_signals_}; }

  // Attaches if need be, and asks the thread to stop.
  SysResult<> interrupt(const os::Task& task);
  // The caller will wait for the thread's stop itself, and must then call `resume` or `detach`.
  void claim(pid_t id);
  void resume(pid_t id, int signal = 0);
  void detach(pid_t id, int signal = 0);

  // Each fails with EAGAIN until every sibling of `task` has stopped or is in `blocked_tids`: those
  // wait for the worker, and will stop afterwards. Frozen siblings stay stopped until `thaw`.
  SysResult<> attach_siblings(const os::Task& task, std::span<const pid_t> blocked_tids);
  SysResult<> freeze_siblings(const os::Task& task, std::span<const pid_t> blocked_tids);
  void thaw(pid_t process);

  // If the thread is in a madvise that drops pages, has the stub repeat that call once it returns.
  SysResult<> repeat_discard(const os::Task& task, StubLocation stub);

  bool follows(pid_t process) const { return followed_.contains(process); }
  bool follows_any() const { return !followed_.empty(); }
  void follow(pid_t process, os::UniqueFd memory, StubLocation stub);
  void unfollow(pid_t process);

  void prune_exited_processes();

  // Handles all pending stops. Returns how long the next call can wait, unless SIGCHLD arrives.
  std::chrono::milliseconds serve();

 private:
  using Time = InterruptedCall::Time;

  struct Thread {
    pid_t process = 0;
    bool has_stopped = false;  // at least once, so its system calls are seen
    bool asked_to_stop = false;
    bool claimed = false;
    Time call_began;
    std::optional<InterruptedCall> unfinished;
    std::optional<StubLocation> repeats_discard_in;
    bool is_forking = false;     // in a fork that the worker does not see
    bool between_parts = false;  // of `unfinished`
  };

  struct Followed {
    os::UniqueFd memory;
    StubLocation stub;
    uint32_t forks_under_way = 0;
    uint32_t idle_since = 0;
    bool should_revert = false;  // its adopted memory has been idle for a whole period
  };

  SysResult<> stop_siblings(const os::Task& task, std::span<const pid_t> blocked_tids, bool freeze);
  SysResult<bool> is_quiescent(pid_t id, std::span<const pid_t> blocked_tids, bool freeze);
  void ask_to_stop(pid_t id, Thread& thread) const;
  void ask_all_to_stop(pid_t process);

  void collect_stops();
  // These three return false if the stop has to be served again later.
  bool serve_stop(pid_t id, Stop stop);
  bool serve_entry(pid_t id, Thread& thread, const Entry& entry);
  bool serve_discard(pid_t id, StubLocation stub);
  bool has_just_discarded(pid_t id, Stop stop, StubLocation stub) const;
  bool worker_must_see(const stub::Call& call, Thread& thread, Followed& followed);
  void count_fork(Thread& thread, bool under_way);
  void serve_return(pid_t id, Thread& thread) const;
  void serve_signal(pid_t id, Thread& thread, int signal) const;
  void look_for_idle_memory();

  const Sandbox& sandbox_;
  int child_signals_;
  std::map<pid_t, Thread> threads_;
  std::map<pid_t, Stop> stops_;    // reported, and not yet served
  std::map<pid_t, pid_t> frozen_;  // by process, the one thread that may run
  std::map<pid_t, Followed> followed_;
  Time next_look_;
};

}  // namespace devgate::tracer
