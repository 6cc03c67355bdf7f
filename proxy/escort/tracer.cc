// The thread that traces. It serves one seized task at a time, and between those it looks after
// the processes that it stays attached to because they have adopted memory.
#include <sched.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <algorithm>
#include <bit>
#include <map>
#include <set>

#include "proxy/escort/adopted.h"
#include "proxy/escort/serve.h"
#include "proxy/os/waiting.h"

namespace devgate::escort {
namespace {

struct Held {
  pid_t process = 0;
  bool stay_attached = false;
};

class Tracer {
 public:
  Tracer(const Sandbox& sandbox, int child_signals)
      : sandbox_(sandbox), child_signals_(child_signals) {}

  void serve(int channel) {
    for (;;) {
      // While there is a helper nothing is reaped, so its id cannot pass to another task.
      if (!seized_) {
        while (serve_events()) {
        }
        if (wait_for_any(std::array{channel, child_signals_}) != 0) continue;
      }
      const auto handler = [&](const Question& asked, const UniqueFd&) { return handle(asked); };
      if (!answer_one(channel, handler)) return;
    }
  }

 private:
  Tracee tracee(pid_t id) const { return {id, child_signals_}; }

  SysResult<Reply> handle(const Question& question) {
    const auto& args = question.args;
    if (question.op == Op::kSeize && !seized_) return seize(question.task);
    if (question.op == Op::kRelease && !seized_) return release(question.task, args[0], args[1]);
    if (!seized_ || seized_->id() != question.task) return fail(EPROTO);
    if (question.op == Op::kPark) return park();
    if (question.op == Op::kFreeze && !helper_) return freeze(question);
    if (question.op == Op::kStartHelper && !helper_) return start_helper();
    if (!helper_) return fail(EPROTO);
    switch (question.op) {
      case Op::kBorrow:
        return in_helper(SYS_ioctl, {as_register(-1), kBorrowRequest});
      case Op::kMap:
        return in_helper(SYS_mmap, {args[0], args[1], args[2], args[3], kBorrowedNumber, args[4]});
      case Op::kUnmap:
        return in_helper(SYS_munmap, {args[0], args[1]});
      case Op::kAdopt:
        return adopt(args[0], args[1], args[2]);
      default:
        return fail(EPROTO);
    }
  }

  SysResult<Reply> in_helper(int number, const Arguments& args) {
    if (!helper_) return fail(EPROTO);
    return Reply{{TRY(helper_->call(number, args))}, {}};
  }

  // If the id passed to a stranger just before we attached, let it go again.
  SysResult<bool> attach(const Task& task) {
    const Tracee target = tracee(task.id());
    const bool was_attached = TRY(target.interrupt());
    if (was_attached || task.pid_namespace()) return was_attached;
    held_[task.id()] = {};
    return fail(ESRCH);
  }

  SysResult<Reply> seize(pid_t id) {
    Task task = TRY(sandbox_.member(id));
    if (held_.contains(id)) return fail(EBUSY);
    const pid_t process = TRY(task.process());
    const bool was_attached = TRY(attach(task));
    held_[id] = {process, was_attached};
    seized_ = std::move(task);
    stopped_ = frozen_ = false;
    return Reply{};
  }

  SysResult<> await_stop(pid_t id) {
    if (stopped_) return {};
    if (TRY(tracee(id).wait()).event != PTRACE_EVENT_STOP) return tracee(id).kill_process();
    stopped_ = true;
    return {};
  }

  SysResult<Reply> freeze(const Question& question) {
    const Task caller = TRY(sandbox_.member(question.task));
    TRY(await_stop(caller.id()));
    serve_events();  // a sibling in vfork cannot stop until its child has run
    if (!held_.contains(caller.id()) || caller.state() != 't') return fail(ESRCH);
    const auto excused = std::bit_cast<std::array<pid_t, kMaxExcused>>(question.payload);
    const std::vector<pid_t> threads = TRY(caller.threads());
    frozen_ = false;
    bool all_still = true;
    for (const pid_t id : threads) {
      if (const auto held = held_.find(id); held != held_.end()) {
        held->second.stay_attached = true;
        continue;
      }
      const auto sibling = sandbox_.member(id);
      if (!sibling || sibling->state() == 'Z' || sibling->state() == 'X') continue;
      const auto attached = attach(*sibling);
      const bool stopped = sibling->state() == 't';
      if (!attached && stopped) return tl::unexpected(attached.error());  // a debugger has it
      if (!attached || (!stopped && std::ranges::count(excused, id) == 0)) all_still = false;
    }
    if (!all_still || threads != TRY(caller.threads())) return fail(EAGAIN);
    frozen_ = true;
    return Reply{};
  }

  // Without CLONE_FILES, no other thread can use a descriptor that the helper is given.
  SysResult<Reply> start_helper() {
    if (!seized_) return fail(EPROTO);
    const pid_t task = seized_->id();
    TRY(await_stop(task));
    Injector caller = TRY(Injector::begin(tracee(task)));
    const auto cloned = caller.call(SYS_clone, {CLONE_VM | CLONE_THREAD | CLONE_SIGHAND});
    TRY(caller.restore());
    TRY(cloned);
    const auto child = caller.last_child();
    if (!child) return fail(ECHILD);
    TRY(tracee(*child).wait());
    helper_ = TRY(Injector::begin(tracee(*child)));
    return Reply{{as_register(*child)}, {}};
  }

  // The helper does the copy, so page protections hold and the sandbox pays for the pages.
  SysResult<Reply> adopt(uint64_t address, uint64_t length, uint64_t protection) {
    if (!frozen_ || !seized_ || !helper_) return fail(EPROTO);
    const pid_t process = held_[seized_->id()].process;
    if (!adopters_.contains(process)) TRY(watch_memory_calls(*helper_));
    adopters_.insert(process);
    if (TRY(helper_->call(SYS_pwrite64, {kBorrowedNumber, address, length, 0})) != length) {
      return fail(EFAULT);
    }
    return in_helper(SYS_mmap,
                     {address, length, protection, MAP_SHARED | MAP_FIXED, kBorrowedNumber, 0});
  }

  SysResult<Reply> park() {
    if (helper_) helper_->exit_task();
    helper_.reset();
    const pid_t id = seized_ ? seized_->id() : 0;
    seized_.reset();
    TRY(await_stop(id));
    return Reply{};
  }

  SysResult<Reply> release(pid_t id, uint64_t has_result, uint64_t result) {
    const auto held = held_.extract(id);
    if (!held) return fail(ESRCH);
    const Tracee task = tracee(id);
    Registers registers = TRY(task.registers());
    if (has_result != 0) registers.set_result(as_signed(result));
    TRY(task.set_registers(registers));
    if (held.mapped().stay_attached) {
      TRY(task.interrupt());  // so that a group stop that began meanwhile is reported again
      task.resume();
    } else {
      task.detach();
    }
    return Reply{};
  }

  // Gives whether it served any. Doing so may swallow the SIGCHLD of another.
  bool serve_events() {
    std::ignore = next_signal(child_signals_);
    int status = 0;
    for (pid_t id = 0; (id = ::waitpid(-1, &status, WNOHANG | __WALL)) > 0;) {
      const auto held = held_.extract(id);
      const Stop stop{WSTOPSIG(status), status >> 16};
      if (!WIFSTOPPED(status) || stop.event == PTRACE_EVENT_EXEC) adopters_.erase(id);
      if (!WIFSTOPPED(status)) {
        stops_.erase(id);
      } else if (held && held.mapped().process == 0) {
        tracee(id).detach();
      } else {
        stops_[id] = stop;
      }
    }
    return 0 != std::erase_if(stops_, [&](const auto& entry) {
             if (is_being_frozen(entry.first)) return false;
             serve_stop(tracee(entry.first), entry.second);
             return true;
           });
  }

  bool is_being_frozen(pid_t id) const {
    return seized_ && status_at(seized_->folder(), "task/" + std::to_string(id));
  }

  void serve_stop(const Tracee& stopped, Stop stop) {
    if (stop.is_group_stop()) {
      stopped.stay_in_group_stop();
    } else if (stop.event == PTRACE_EVENT_SECCOMP) {
      const auto task = Task::open(stopped.id());
      const auto process = task ? task->process() : fail(ESRCH);
      if (process) {
        serve_memory_call(stopped, *task, adopters_.contains(*process));
      } else {
        stopped.kill_process();
      }
    } else {
      const bool signalled = stop.event == 0 && !stop.is_syscall();
      if (signalled || stop.event == PTRACE_EVENT_STOP) hide_interruption(stopped);
      stopped.resume(signalled ? stop.signal : 0);
    }
  }

  // Calls such as epoll_wait give EINTR for our stops, and under ptrace for ignored signals too.
  // Restart them unless a handler runs.
  static void hide_interruption(const Tracee& stopped) {
    auto registers = stopped.registers();
    if (!registers || registers->result() != -EINTR || registers->call() < 0 ||
        registers->call() == SYS_close || registers->call() == SYS_connect) {
      return;
    }
    registers->set_result(-kRestartNoHandler);
    std::ignore = stopped.set_registers(*registers);
  }

  const Sandbox& sandbox_;
  int child_signals_;
  std::map<pid_t, Held> held_;  // seized or parked
  std::set<pid_t> adopters_;
  std::map<pid_t, Stop> stops_;  // reported, and not yet served

  std::optional<Task> seized_;
  bool stopped_ = false;
  bool frozen_ = false;
  std::optional<Injector> helper_;
};

}  // namespace

void serve_tracing(int channel, const Sandbox& sandbox, int child_signals) {
  Tracer(sandbox, child_signals).serve(channel);
}

}  // namespace devgate::escort
