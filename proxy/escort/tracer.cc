// The tracing thread. It serves one seized task at a time, and between sessions serves the other
// threads that it is attached to.
#include <linux/userfaultfd.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>

#include <bit>
#include <map>
#include <thread>

#include "proxy/escort/serve.h"
#include "proxy/escort/sleepers.h"
#include "proxy/escort/traced_threads.h"
#include "proxy/os/waiting.h"

namespace devgate::escort {
namespace {

class Tracer {
 public:
  Tracer(const Sandbox& sandbox, int child_signals)
      : sandbox_(sandbox), child_signals_(child_signals), threads_(sandbox, child_signals) {}

  void serve(Channel channel) {
    for (;;) {
      // While there is a helper nothing is reaped, so its id cannot be reused.
      if (!seized_ && !await_question(channel.socket)) continue;
      const auto handler = [&](const Question& asked, pid_t task, const UniqueFd&) {
        return handle(asked, task);
      };
      if (!answer_one(channel, handler)) return;
    }
  }

 private:
  Tracee tracee(pid_t id) const { return threads_.tracee(id); }

  // Returns false if a stop or a timeout comes before a request.
  bool await_question(int channel) {
    const std::array watched{channel, child_signals_};
    const auto timeout = threads_.serve();
    // A followed task stops twice in each call, and waking this thread costs more than the stop.
    const auto until = std::chrono::steady_clock::now() +
                       std::chrono::microseconds(threads_.follows_any() ? 60 : 0);
    for (; std::chrono::steady_clock::now() < until; std::this_thread::yield()) {
      if (const size_t ready = wait_for_any(watched, {}); ready < watched.size()) return ready == 0;
    }
    return wait_for_any(watched, timeout) == 0;
  }

  SysResult<Reply> handle(const Question& question, pid_t id) {
    const auto& args = question.args;
    if (!seized_) {
      TRY(handle_between_seizures(question, id));
      return Reply{};
    }
    const Task& task = *seized_;
    if (question.op == Op::kPark) return park(task.id());  // even if the task has gone
    if (task.id() != id) return fail(ESRCH);
    if (question.op == Op::kDivert && !helper_)
      return divert_seized(task, {args[0], args[1]}, args[2] != 0);
    if (question.op == Op::kStartHelper && !helper_) return start_helper(task.id());
    switch (question.op) {
      case Op::kBorrow:
        return in_helper(SYS_ioctl, {as_register(-1), kBorrowRequest});
      case Op::kMap:
        return in_helper(SYS_mmap, {args[0], args[1], args[2], args[3], kBorrowedNumber, args[4]});
      case Op::kUnmap:
        return in_helper(SYS_munmap, {args[0], args[1]});
      case Op::kMakeUserfaultfd:
        return in_helper(SYS_ioctl, {kBorrowedNumber, USERFAULTFD_IOC_NEW, O_CLOEXEC | O_NONBLOCK});
      case Op::kSendMessage:
        return in_helper(SYS_sendmsg, {kBorrowedNumber, args[0], MSG_DONTWAIT});
      default:
        return fail(EPROTO);
    }
  }

  SysResult<> handle_between_seizures(const Question& question, pid_t id) {
    if (id == 0) forget_those_that_have_gone();
    switch (question.op) {
      case Op::kSeize:
        return seize(id);
      case Op::kRelease:
        return release(id, question.args[0], question.args[1]);
      case Op::kExcuse:
        if (excused_.size() == kMaxExcused) return fail(E2BIG);
        excused_.push_back(id);
        return {};
      case Op::kAttachSiblings:
      case Op::kFreeze:
        return stop_siblings(id, question.op == Op::kFreeze);
      case Op::kThaw:
        threads_.thaw(id);
        return {};
      case Op::kAttach:
        return threads_.interrupt(TRY(sandbox_.member(id)));
      case Op::kUnfollow:
        threads_.unfollow(id);
        return {};
      case Op::kRestartFutexWaits:
        return restart_futex_waits(TRY(sandbox_.member(id)),
                                   std::bit_cast<std::array<Extent, kMaxRanges>>(question.payload));
      case Op::kRepeatDiscards:
        return repeat_discards(TRY(sandbox_.member(id)), {question.args[0], question.args[1]});
      default:
        return fail(EPROTO);
    }
  }

  // The worker cannot name a task that has exited, and its id may be reused.
  void forget_those_that_have_gone() {
    std::erase_if(diverted_, [](const auto& parked) { return !Task::open(parked.first); });
    threads_.forget_processes_that_have_gone();
  }

  SysResult<> stop_siblings(pid_t id, bool freeze) {
    const std::vector<pid_t> excused = std::exchange(excused_, {});
    const Task task = TRY(sandbox_.member(id));
    return freeze ? threads_.freeze_siblings(task, excused)
                  : threads_.attach_siblings(task, excused);
  }

  // After a stop, the kernel starts such a wait again with the time that it had left.
  SysResult<> restart_futex_waits(const Task& task, std::span<const Extent> ranges) {
    for (const pid_t id : TRY(shared_futex_waiters(task, ranges))) {
      if (const auto waiter = sandbox_.member(id)) std::ignore = threads_.interrupt(*waiter);
    }
    return {};
  }

  SysResult<> repeat_discards(const Task& task, StubPlace stub) {
    for (const pid_t id : TRY(discarding_threads(task))) {
      if (const auto thread = sandbox_.member(id))
        std::ignore = threads_.repeat_discard(*thread, stub);
    }
    return {};
  }

  SysResult<Reply> in_helper(int number, const Arguments& args) {
    if (!helper_) return fail(EPROTO);
    return Reply{{TRY(helper_->call(number, args))}, {}};
  }

  SysResult<> seize(pid_t id) {
    Task task = TRY(sandbox_.member(id));
    if (diverted_.contains(id)) return fail(EBUSY);
    TRY(threads_.interrupt(task));
    threads_.claim(id);
    diverted_[id] = false;
    seized_ = std::move(task);
    stopped_ = false;
    return {};
  }

  // A task that was attached already stops as its call returns.
  SysResult<> await_stop(pid_t id) {
    if (stopped_) return {};
    const Stop stop = TRY(tracee(id).wait());
    if (stop.event != PTRACE_EVENT_STOP && (!stop.is_syscall() || tracee(id).entry()))
      return tracee(id).kill_process();
    stopped_ = true;
    return {};
  }

  SysResult<Reply> divert_seized(const Task& task, StubPlace stub, bool follow) {
    TRY(await_stop(task.id()));
    UniqueFd memory = TRY(task.memory());
    const pid_t process = TRY(task.process());
    if (stub.code == 0) stub = TRY(inject_stub(tracee(task.id()), memory.get()));
    TRY(divert(tracee(task.id()), memory.get(), stub));
    diverted_[task.id()] = true;
    if (follow) threads_.follow(process, std::move(memory), stub);
    return Reply{};
  }

  // Without CLONE_FILES, no other thread can use a descriptor that the helper is given.
  SysResult<Reply> start_helper(pid_t task) {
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

  SysResult<Reply> park(pid_t id) {
    if (helper_) helper_->exit_task();
    helper_.reset();
    seized_.reset();
    TRY(await_stop(id));
    return Reply{};
  }

  SysResult<> release(pid_t id, uint64_t has_result, uint64_t result) {
    const auto parked = diverted_.extract(id);
    if (!parked) return fail(ESRCH);
    Registers registers = TRY(tracee(id).registers());
    if (has_result != 0) registers.set_result(as_signed(result));
    TRY(tracee(id).set_registers(registers));
    if (parked.mapped()) {
      threads_.detach(id);
    } else {
      threads_.resume(id);
    }
    return {};
  }

  const Sandbox& sandbox_;
  int child_signals_;
  TracedThreads threads_;
  std::map<pid_t, bool> diverted_;  // each seized or parked task; true if it was redirected
  std::vector<pid_t> excused_;

  std::optional<Task> seized_;
  bool stopped_ = false;
  std::optional<Injector> helper_;
};

}  // namespace

void serve_tracing(Channel channel, const Sandbox& sandbox, int child_signals) {
  Tracer(sandbox, child_signals).serve(channel);
}

}  // namespace devgate::escort
