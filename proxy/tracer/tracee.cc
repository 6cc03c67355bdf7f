#include "proxy/tracer/tracee.h"

#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <chrono>
#include <csetjmp>
#include <csignal>
#include <cstdlib>

#include "proxy/os/task.h"
#include "proxy/os/waiting.h"

namespace devgate::tracer {
namespace {

using std::chrono::steady_clock;

constexpr std::chrono::seconds kDeadline{20};
constexpr std::chrono::milliseconds kLivenessPeriod{20};
constexpr int kSyscallTrap = SIGTRAP | 0x80;

SysResult<long> trace(__ptrace_request request, pid_t id, uint64_t address = 0, uint64_t data = 0) {
  return sys(::ptrace(request, id, pointer_to(address), pointer_to(data)));
}

sigjmp_buf seize_timed_out;

// Seizing waits for an exec in the task's process, which in turn waits for the tracer to reap its
// other threads. The kernel restarts the call after any handler, so the handler must not return.
SysResult<> seize(pid_t id) {
  constexpr uint64_t kOptions =
      PTRACE_O_EXITKILL | PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACECLONE | PTRACE_O_TRACEEXEC;
  if (sigsetjmp(seize_timed_out, 1) != 0) return fail(EAGAIN);
  std::ignore = std::signal(SIGALRM, [](int) { siglongjmp(seize_timed_out, 1); });
  sigset_t alarm;
  sigemptyset(&alarm);
  sigaddset(&alarm, SIGALRM);
  ::pthread_sigmask(SIG_UNBLOCK, &alarm, nullptr);  // in this thread alone
  ::alarm(1);
  const auto seized = trace(PTRACE_SEIZE, id, 0, kOptions);
  ::alarm(0);
  ::pthread_sigmask(SIG_BLOCK, &alarm, nullptr);  // a container's root can send one at any time
  TRY(seized);
  return {};
}

}  // namespace

bool Stop::is_syscall() const { return signal == kSyscallTrap; }
bool Stop::is_group_stop() const { return event == PTRACE_EVENT_STOP && signal != SIGTRAP; }
bool Stop::is_clone_event() const { return event == PTRACE_EVENT_CLONE; }

bool Tracee::interrupt_if_attached() const { return trace(PTRACE_INTERRUPT, id_).has_value(); }

SysResult<bool> Tracee::interrupt() const {
  if (interrupt_if_attached()) return true;
  TRY(seize(id_));
  TRY(trace(PTRACE_INTERRUPT, id_));
  return false;
}

SysResult<Stop> Tracee::wait() const {
  const auto deadline = steady_clock::now() + kDeadline;
  const auto id = static_cast<id_t>(id_);
  while (steady_clock::now() < deadline) {
    siginfo_t info{};
    TRY(sys(::waitid(P_PID, id, &info, WSTOPPED | WEXITED | WNOHANG | WNOWAIT | __WALL)));
    if (info.si_pid != 0) {
      if (info.si_code != CLD_TRAPPED) return fail(ESRCH);
      info = {};
      TRY(sys(::waitid(P_PID, id, &info, WSTOPPED | WNOHANG | __WALL)));
      if (info.si_pid != 0) return Stop{info.si_status & 0xff, info.si_status >> 8};
    } else if (os::wait_readable(child_signals_, kLivenessPeriod)) {
      std::ignore = os::next_signal(child_signals_);
    } else if (TRY(os::Task::open(id_)).state() == 'Z') {
      return fail(ESRCH);  // a leader's death is not reported while other threads are unreaped
    }
  }
  return kill_process();
}

SysResult<Registers> Tracee::registers() const {
  Registers registers;
  TRY(trace(PTRACE_GETREGS, id_, 0, address_of(&registers.raw)));
  return registers;
}

SysResult<> Tracee::set_registers(Registers registers) const {
  TRY(trace(PTRACE_SETREGS, id_, 0, address_of(&registers.raw)));
  return {};
}

SysResult<uint64_t> Tracee::signal_mask() const {
  uint64_t mask = 0;
  TRY(trace(PTRACE_GETSIGMASK, id_, sizeof(mask), address_of(&mask)));
  return mask;
}

SysResult<> Tracee::set_signal_mask(uint64_t mask) const {
  TRY(trace(PTRACE_SETSIGMASK, id_, sizeof(mask), address_of(&mask)));
  return {};
}

SysResult<pid_t> Tracee::new_task() const {
  uint64_t id = 0;
  TRY(trace(PTRACE_GETEVENTMSG, id_, 0, address_of(&id)));
  return low_int(id);
}

uint64_t Tracee::rseq_area() const {
  __ptrace_rseq_configuration rseq{};
  trace(PTRACE_GET_RSEQ_CONFIGURATION, id_, sizeof(rseq), address_of(&rseq));
  return rseq.rseq_abi_pointer;
}

std::optional<Entry> Tracee::entry() const {
  __ptrace_syscall_info info{};
  if (!trace(PTRACE_GET_SYSCALL_INFO, id_, sizeof(info), address_of(&info)) ||
      info.op != PTRACE_SYSCALL_INFO_ENTRY) {
    return std::nullopt;
  }
  return Entry{{as_signed(info.entry.nr), std::to_array(info.entry.args)},
               info.instruction_pointer,
               info.arch == kNativeArch};
}

// These fail only if the task has died, which the next wait reports.
void Tracee::run_to_syscall(int signal) const {
  trace(PTRACE_SYSCALL, id_, 0, as_register(signal));
}
void Tracee::stay_in_group_stop() const { trace(PTRACE_LISTEN, id_); }
void Tracee::detach(int signal) const { trace(PTRACE_DETACH, id_, 0, as_register(signal)); }

tl::unexpected<Errno> Tracee::kill_process() const {
  // If the kill fails, the tracer exits, and PTRACE_O_EXITKILL kills the task.
  if (::kill(id_, SIGKILL) != 0 && errno != ESRCH) std::_Exit(EXIT_FAILURE);
  return fail(ESRCH);
}

SysResult<Injector> Injector::begin(Tracee task) {
  const Registers saved = TRY(task.registers());
  const uint64_t mask = TRY(task.signal_mask());
  TRY(task.set_signal_mask(~uint64_t{0}));
  return Injector(task, saved, mask);
}

SysResult<> Injector::run_to_syscall_stop() {
  const auto deadline = steady_clock::now() + kDeadline;
  for (int signal = 0; steady_clock::now() < deadline;) {
    task_.run_to_syscall(signal);
    const Stop stop = TRY(task_.wait());
    if (stop.is_syscall()) return {};
    if (stop.is_clone_event()) child_ = TRY(task_.new_task());
    // SIGSTOP cannot be blocked. Any other signal here is a fault.
    signal = stop.event == 0 ? stop.signal : 0;
    if ((signal != 0 && signal != SIGSTOP) || stop.event == PTRACE_EVENT_EXEC) break;
  }
  return task_.kill_process();
}

SysResult<> Injector::enter(int number, const Arguments& args) {
  Registers registers = saved_;
  registers.set_up_call(number, args);
  TRY(task_.set_registers(registers));
  TRY(run_to_syscall_stop());
  const auto entry = task_.entry();
  // A sibling's exec may have just ended the task. It makes no call then, and the process lives on.
  if (!entry) TRY(task_.registers());
  if (!entry || !entry->is_native || entry->call.number != number || entry->call.args != args) {
    return task_.kill_process();
  }
  return {};
}

SysResult<uint64_t> Injector::call(int number, const Arguments& args) {
  const auto deadline = steady_clock::now() + kDeadline;
  while (steady_clock::now() < deadline) {
    TRY(enter(number, args));
    TRY(run_to_syscall_stop());
    const int64_t result = TRY(task_.registers()).result();
    if (!stub::is_errno(result)) return as_register(result);
    if (-result < os::kRestartSys || -result > os::kRestartNoHandler)
      return fail(static_cast<int>(-result));
  }
  return task_.kill_process();
}

void Injector::exit_task() {
  // A filter that the sandbox installed can make exit return.
  if (enter(SYS_exit, {}) && run_to_syscall_stop()) task_.kill_process();
}

SysResult<> Injector::restore() const {
  TRY(task_.set_registers(saved_));
  return task_.set_signal_mask(saved_mask_);
}

}  // namespace devgate::tracer
