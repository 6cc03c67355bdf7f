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

#include "proxy/os/waiting.h"
#include "proxy/tracer/blocked_threads.h"
#include "proxy/tracer/serve.h"
#include "proxy/tracer/traced_threads.h"

namespace devgate::tracer {
namespace {

class Tracer {
 public:
  Tracer(const Sandbox& sandbox, int child_signals)
      : sandbox_(sandbox), child_signals_(child_signals), threads_(sandbox, child_signals) {}

  void serve(Channel channel) {
    for (;;) {
      // While there is a helper nothing is reaped, so its id cannot be reused.
      if (!seized_ && !await_request(channel.socket)) continue;
      const auto handler = [&](const RequestMessage& asked, pid_t task, const os::UniqueFd&) {
        return handle(asked, task);
      };
      if (!serve_one(channel, handler)) return;
    }
  }

 private:
  Tracee tracee(pid_t id) const { return threads_.tracee(id); }

  // Returns false if a stop or a timeout comes before a request.
  bool await_request(int channel) {
    const std::array watched{channel, child_signals_};
    const auto timeout = threads_.serve();
    // A followed task stops twice in each call, and waking this thread costs more than the stop.
    const auto until = std::chrono::steady_clock::now() +
                       std::chrono::microseconds(threads_.follows_any() ? 60 : 0);
    for (; std::chrono::steady_clock::now() < until; std::this_thread::yield()) {
      if (const size_t ready = os::wait_for_any(watched, {}); ready < watched.size())
        return ready == 0;
    }
    return os::wait_for_any(watched, timeout) == 0;
  }

  SysResult<ipc::Reply> handle(const RequestMessage& request, pid_t id) {
    const auto& args = request.args;
    if (!seized_) {
      TRY(handle_between_sessions(request, id));
      return ipc::Reply{};
    }
    const os::Task& task = *seized_;
    if (request.op == Op::kPark) return park(task.id());  // even if the task has gone
    if (task.id() != id) return fail(ESRCH);
    if (request.op == Op::kRedirect && !helper_)
      return redirect_seized(task, {args[0], args[1]}, args[2] != 0);
    if (request.op == Op::kStartHelper && !helper_) return start_helper(task.id());
    switch (request.op) {
      case Op::kReceiveFd:
        return in_helper(SYS_ioctl, {as_register(-1), kInjectFdRequest});
      case Op::kMap:
        return in_helper(SYS_mmap, {args[0], args[1], args[2], args[3], kInjectedFd, args[4]});
      case Op::kUnmap:
        return in_helper(SYS_munmap, {args[0], args[1]});
      case Op::kMakeUserfaultfd:
        return in_helper(SYS_ioctl, {kInjectedFd, USERFAULTFD_IOC_NEW, O_CLOEXEC | O_NONBLOCK});
      case Op::kSendMessage:
        return in_helper(SYS_sendmsg, {kInjectedFd, args[0], MSG_DONTWAIT});
      default:
        return fail(EPROTO);
    }
  }

  SysResult<> handle_between_sessions(const RequestMessage& request, pid_t id) {
    if (id == 0) prune_exited();
    switch (request.op) {
      case Op::kSeize:
        return seize(id);
      case Op::kRelease:
        return release(id, request.args[0], request.args[1]);
      case Op::kMarkBlocked:
        if (blocked_tids_.size() == kMaxBlockedTids) return fail(E2BIG);
        blocked_tids_.push_back(id);
        return {};
      case Op::kAttachSiblings:
      case Op::kFreeze:
        return stop_siblings(id, request.op == Op::kFreeze);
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
                                   std::bit_cast<std::array<Extent, kMaxRanges>>(request.payload));
      case Op::kRepeatDiscards:
        return repeat_discards(TRY(sandbox_.member(id)), {request.args[0], request.args[1]});
      default:
        return fail(EPROTO);
    }
  }

  // The worker cannot name a task that has exited, and its id may be reused.
  void prune_exited() {
    std::erase_if(diverted_, [](const auto& parked) { return !os::Task::open(parked.first); });
    threads_.prune_exited_processes();
  }

  SysResult<> stop_siblings(pid_t id, bool freeze) {
    const std::vector<pid_t> blocked_tids = std::exchange(blocked_tids_, {});
    const os::Task task = TRY(sandbox_.member(id));
    return freeze ? threads_.freeze_siblings(task, blocked_tids)
                  : threads_.attach_siblings(task, blocked_tids);
  }

  // After a stop, the kernel starts such a wait again with the time that it had left.
  SysResult<> restart_futex_waits(const os::Task& task, std::span<const Extent> ranges) {
    for (const pid_t id : TRY(shared_futex_waiters(task, ranges))) {
      if (const auto waiter = sandbox_.member(id)) std::ignore = threads_.interrupt(*waiter);
    }
    return {};
  }

  SysResult<> repeat_discards(const os::Task& task, StubLocation stub) {
    for (const pid_t id : TRY(discarding_threads(task))) {
      if (const auto thread = sandbox_.member(id))
        std::ignore = threads_.repeat_discard(*thread, stub);
    }
    return {};
  }

  SysResult<ipc::Reply> in_helper(int number, const Arguments& args) {
    if (!helper_) return fail(EPROTO);
    return ipc::Reply{{TRY(helper_->call(number, args))}, {}};
  }

  SysResult<> seize(pid_t id) {
    os::Task task = TRY(sandbox_.member(id));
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

  SysResult<ipc::Reply> redirect_seized(const os::Task& task, StubLocation stub, bool follow) {
    TRY(await_stop(task.id()));
    os::UniqueFd memory = TRY(task.memory());
    const pid_t process = TRY(task.process());
    if (stub.code == 0) stub = TRY(inject_stub(tracee(task.id()), memory.get()));
    TRY(redirect_to_stub(tracee(task.id()), memory.get(), stub));
    diverted_[task.id()] = true;
    if (follow) threads_.follow(process, std::move(memory), stub);
    return ipc::Reply{};
  }

  // Without CLONE_FILES, no other thread can use a descriptor that the helper is given.
  SysResult<ipc::Reply> start_helper(pid_t task) {
    TRY(await_stop(task));
    Injector injector = TRY(Injector::begin(tracee(task)));
    const auto cloned = injector.call(SYS_clone, {CLONE_VM | CLONE_THREAD | CLONE_SIGHAND});
    TRY(injector.restore());
    TRY(cloned);
    const auto child = injector.last_child();
    if (!child) return fail(ECHILD);
    TRY(tracee(*child).wait());
    helper_ = TRY(Injector::begin(tracee(*child)));
    return ipc::Reply{{as_register(*child)}, {}};
  }

  SysResult<ipc::Reply> park(pid_t id) {
    if (helper_) helper_->exit_task();
    helper_.reset();
    seized_.reset();
    TRY(await_stop(id));
    return ipc::Reply{};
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
  std::vector<pid_t> blocked_tids_;

  std::optional<os::Task> seized_;
  bool stopped_ = false;
  std::optional<Injector> helper_;
};

}  // namespace

void serve_tracing(Channel channel, const Sandbox& sandbox, int child_signals) {
  Tracer(sandbox, child_signals).serve(channel);
}

}  // namespace devgate::tracer
