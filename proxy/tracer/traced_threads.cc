#include "proxy/tracer/traced_threads.h"

#include <sys/ptrace.h>
#include <sys/wait.h>

#include <algorithm>

#include "proto/stub.h"
#include "proxy/os/values.h"
#include "proxy/os/waiting.h"
#include "proxy/tracer/blocked_threads.h"

namespace devgate::tracer {
namespace {

using std::chrono::steady_clock;

// A program that maps the same buffer again within this time pays for no copy.
constexpr std::chrono::milliseconds kIdlePeriod{50};

bool has_ended(const SysResult<os::Task>& task) {
  const char state = task ? task->state() : 'X';
  return state == 'Z' || state == 'X';
}

}  // namespace

SysResult<> TracedThreads::interrupt(const os::Task& task) {
  const pid_t process = TRY(task.process());
  const bool was_attached = TRY(tracee(task.id()).interrupt());
  Thread& thread = threads_[task.id()];
  thread.asked_to_stop = true;
  // If another task reused the id just before the attach, it is detached at its first stop.
  if (!was_attached && !task.pid_namespace()) return fail(ESRCH);
  thread.process = process;
  return {};
}

void TracedThreads::claim(pid_t id) {
  Thread& thread = threads_[id];
  thread.claimed = thread.has_stopped = true;
}

void TracedThreads::resume(pid_t id, int signal) {
  Thread& thread = threads_[id];
  const bool was_claimed = std::exchange(thread.claimed, false);
  thread.asked_to_stop = false;
  const bool frozen = frozen_.contains(thread.process);
  if (!follows(thread.process) && !thread.unfinished && !frozen) {
    detach(id, signal);
    return;
  }
  // The thread stops once more, so that a freeze or a group stop that began meanwhile takes effect.
  if (was_claimed) ask_to_stop(id, thread);
  tracee(id).run_to_syscall(signal);
}

void TracedThreads::detach(pid_t id, int signal) {
  threads_.erase(id);
  tracee(id).detach(signal);
}

void TracedThreads::ask_to_stop(pid_t id, Thread& thread) const {
  if (thread.asked_to_stop || thread.claimed || stops_.contains(id)) return;
  thread.asked_to_stop = tracee(id).interrupt_if_attached();
}

void TracedThreads::ask_all_to_stop(pid_t process) {
  for (auto& [id, thread] : threads_) {
    if (thread.process == process) ask_to_stop(id, thread);
  }
}

// A blocked thread counts as stopped only if it was asked to stop before the worker listed it.
SysResult<bool> TracedThreads::is_quiescent(pid_t id, std::span<const pid_t> blocked_tids,
                                            bool freeze) {
  const auto known = threads_.find(id);
  if (known == threads_.end()) {
    const auto sibling = sandbox_.member(id);
    if (has_ended(sibling)) return true;
    if (!interrupt(*sibling) && sibling->tracer().value_or(0) != 0) return fail(EPERM);
    return false;
  }
  Thread& thread = known->second;
  if (thread.claimed || stops_.contains(id) || (thread.has_stopped && !freeze)) return true;
  if (thread.asked_to_stop)
    return std::ranges::count(blocked_tids, id) != 0 || has_ended(os::Task::open(id));
  ask_to_stop(id, thread);
  return has_ended(os::Task::open(id));
}

SysResult<> TracedThreads::stop_siblings(const os::Task& task, std::span<const pid_t> blocked_tids,
                                         bool freeze) {
  const std::vector<pid_t> threads = TRY(task.threads());
  bool all_still = true;
  for (const pid_t id : threads) {
    if (id != task.id() && !TRY(is_quiescent(id, blocked_tids, freeze))) all_still = false;
  }
  if (!all_still || threads != TRY(task.threads())) return fail(EAGAIN);
  return {};
}

SysResult<> TracedThreads::attach_siblings(const os::Task& task,
                                           std::span<const pid_t> blocked_tids) {
  return stop_siblings(task, blocked_tids, false);
}

SysResult<> TracedThreads::freeze_siblings(const os::Task& task,
                                           std::span<const pid_t> blocked_tids) {
  frozen_[TRY(task.process())] = task.id();
  return stop_siblings(task, blocked_tids, true);
}

void TracedThreads::thaw(pid_t process) { frozen_.erase(process); }

SysResult<> TracedThreads::repeat_discard(const os::Task& task, StubLocation stub) {
  TRY(interrupt(task));
  threads_[task.id()].repeats_discard_in = stub;
  return {};
}

void TracedThreads::follow(pid_t process, os::UniqueFd memory, StubLocation stub) {
  Followed& followed = followed_[process];
  followed.memory = std::move(memory);
  followed.stub = stub;
}

void TracedThreads::unfollow(pid_t process) {
  for (auto& [id, thread] : threads_) {
    if (thread.process == process) count_fork(thread, false);
  }
  followed_.erase(process);
  ask_all_to_stop(process);
}

void TracedThreads::prune_exited_processes() {
  const auto has_gone = [](const auto& entry) { return !os::Task::open(entry.first); };
  std::erase_if(frozen_, has_gone);
  std::erase_if(followed_, has_gone);
}

void TracedThreads::collect_stops() {
  std::ignore = os::next_signal(child_signals_);
  int status = 0;
  for (pid_t id = 0; (id = ::waitpid(-1, &status, WNOHANG | __WALL)) > 0;) {
    const Stop stop{WSTOPSIG(status), status >> 16};
    if (!WIFSTOPPED(status)) {
      threads_.erase(id);
      stops_.erase(id);
    } else if (stop.event == PTRACE_EVENT_EXEC) {
      // The thread has taken its process's id, and is the only one left.
      std::erase_if(threads_, [&](const auto& entry) { return entry.second.process == id; });
      stops_.erase(id);
      followed_.erase(id);
      detach(id);
    } else {
      stops_[id] = stop;
      if (threads_.contains(id)) continue;
      // The kernel attaches each thread that a traced one makes.
      threads_[id] = {.process = os::Task::open(id).and_then(&os::Task::process).value_or(0),
                      .has_stopped = true};
    }
  }
}

bool TracedThreads::serve_stop(pid_t id, Stop stop) {
  Thread& thread = threads_[id];
  const auto frozen = frozen_.find(thread.process);
  if (frozen != frozen_.end() && frozen->second != id) return false;
  const bool first = !std::exchange(thread.has_stopped, true);
  if (const auto entry = stop.is_syscall() ? tracee(id).entry() : std::nullopt) {
    return serve_entry(id, thread, *entry);
  }
  if (const auto stub = thread.repeats_discard_in; stub && has_just_discarded(id, stop, *stub)) {
    return serve_discard(id, *stub);
  }
  thread.repeats_discard_in.reset();
  if (stop.is_syscall()) count_fork(thread, false);
  // The start time of a call that began before the attach is not known.
  if (first) thread.call_began = steady_clock::now();
  if (first || stop.is_syscall()) serve_return(id, thread);

  const int signal = stop.event == 0 && !stop.is_syscall() ? stop.signal : 0;
  if (signal != 0 || stop.is_group_stop()) serve_signal(id, thread, stop.signal);
  if (stop.is_group_stop() && follows(thread.process)) {
    thread.asked_to_stop = false;
    tracee(id).stay_in_group_stop();
  } else if (stop.is_clone_event()) {
    tracee(id).run_to_syscall();
  } else {
    resume(id, signal);
  }
  return true;
}

bool TracedThreads::has_just_discarded(pid_t id, Stop stop, StubLocation stub) const {
  const auto registers = tracee(id).registers();
  return (stop.is_syscall() || stop.event == PTRACE_EVENT_STOP) && registers &&
         is_discard({registers->call(), registers->arguments()}) &&
         !stub.contains(registers->raw.rip);
}

bool TracedThreads::serve_discard(pid_t id, StubLocation stub) {
  const auto memory = os::Task::open(id).and_then(&os::Task::memory);
  if (!memory || !redirect_to_stub(tracee(id), memory->get(), stub)) return false;
  detach(id);
  return true;
}

void TracedThreads::count_fork(Thread& thread, bool under_way) {
  const auto followed = followed_.find(thread.process);
  if (std::exchange(thread.is_forking, under_way) == under_way || followed == followed_.end())
    return;
  uint32_t& count = followed->second.forks_under_way;
  count = under_way ? count + 1 : count - std::min(count, 1U);
  const uint64_t counter = followed->second.stub.pages + offsetof(stub::Watch, forks_under_way);
  std::ignore = os::write_value(followed->second.memory.get(), counter, count);
}

// This must decide as the preload library's hooks do.
bool TracedThreads::worker_must_see(const stub::Call& call, Thread& thread, Followed& followed) {
  if (followed.should_revert && call.number != SYS_ioctl && call.number != SYS_exit_group)
    return true;
  const int memory = followed.memory.get();
  const auto watch = [&] {
    return os::read_value<stub::Watch>(memory, followed.stub.pages).value_or(stub::Watch{});
  };
  if (stub::is_fork(
          call, [&](uint64_t at) { return os::read_value<uint64_t>(memory, at).value_or(0); })) {
    count_fork(thread, true);
    count_fork(thread, watch().wants_forks == 0);
    return !thread.is_forking;
  }
  return stub::memory_changed_by(call)[0].length != 0 &&
         stub::changes_watched_memory(call, watch());
}

bool TracedThreads::serve_entry(pid_t id, Thread& thread, const Entry& entry) {
  thread.between_parts = false;
  thread.call_began = steady_clock::now();
  const auto followed = followed_.find(thread.process);
  if (followed != followed_.end() && entry.is_native && !thread.unfinished) {
    Followed& process = followed->second;
    if (!process.stub.contains(entry.rip) && worker_must_see(entry.call, thread, process)) {
      if (!redirect_to_stub(tracee(id), process.memory.get(), process.stub)) return false;
      process.should_revert = false;
      detach(id);  // the worker has it attached again before it leaves the stub
      return true;
    }
  }
  // No thread is detached here, since a signal that is pending only because of tracing would then
  // cut the call short.
  thread.asked_to_stop = false;
  if (followed == followed_.end() && !thread.unfinished) ask_to_stop(id, thread);
  tracee(id).run_to_syscall();
  return true;
}

void TracedThreads::serve_return(pid_t id, Thread& thread) const {
  auto registers = tracee(id).registers();
  if (!registers) return;
  if (!thread.unfinished && InterruptedCall::matches_node_pattern(*registers)) {
    if (auto task = os::Task::open(id))
      thread.unfinished = InterruptedCall::of(std::move(*task), *registers, thread.call_began);
  }
  if (!thread.unfinished) return;
  thread.between_parts = thread.unfinished->advance(*registers);
  const bool needs_no_tracer =
      thread.between_parts && !follows(thread.process) && thread.unfinished->just_starts_again();
  if (!thread.between_parts || needs_no_tracer) thread.unfinished.reset();
  std::ignore = tracee(id).set_registers(*registers);
}

void TracedThreads::serve_signal(pid_t id, Thread& thread, int signal) const {
  if (!thread.unfinished || !thread.between_parts) return;
  if ((thread.unfinished->task().ignored_signals().value_or(0) & stub::signal_bit(signal)) != 0)
    return;
  std::ignore = tracee(id).set_registers(thread.unfinished->interrupted());
  thread.unfinished.reset();
}

// The next system call of a process with idle memory is redirected, so that the worker reverts it.
void TracedThreads::look_for_idle_memory() {
  for (auto entry = followed_.begin(); entry != followed_.end();) {
    auto& [process, followed] = *entry;
    const uint64_t address = followed.stub.pages + offsetof(stub::Watch, idle_since);
    const auto idle_since = os::read_value<uint32_t>(followed.memory.get(), address);
    if (!idle_since) {
      entry = followed_.erase(entry);
      continue;
    }
    followed.should_revert = *idle_since != 0 && *idle_since == followed.idle_since;
    followed.idle_since = *idle_since;
    if (followed.should_revert) ask_all_to_stop(process);
    ++entry;
  }
}

std::chrono::milliseconds TracedThreads::serve() {
  collect_stops();
  for (const auto& [id, stop] : std::exchange(stops_, {})) {
    if (!serve_stop(id, stop)) stops_[id] = stop;
  }

  const Time now = steady_clock::now();
  if (now >= next_look_) {
    look_for_idle_memory();
    next_look_ = now + kIdlePeriod;
  }
  Time next = followed_.empty() && stops_.empty() ? Time::max() : next_look_;
  for (auto& [id, thread] : threads_) {
    const auto deadline = thread.unfinished ? thread.unfinished->deadline() : std::nullopt;
    // Between two parts, a thread is about to stop anyway. Interrupting it would keep it from ever
    // starting the next part.
    if (deadline && *deadline <= now && !thread.between_parts) ask_to_stop(id, thread);
    if (deadline && *deadline > now) next = std::min(next, *deadline);
  }
  if (next == Time::max()) return os::kForever;
  return std::chrono::ceil<std::chrono::milliseconds>(
      std::min<steady_clock::duration>(next - now, std::chrono::hours(1)));
}

}  // namespace devgate::tracer
