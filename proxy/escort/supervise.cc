#include "proxy/escort/supervise.h"

#include <linux/capability.h>
#include <sys/syscall.h>

#include <cstdlib>
#include <thread>

#include "proxy/escort/serve.h"
#include "proxy/os/filter.h"
#include "proxy/os/privileges.h"

namespace devgate::escort {
namespace {

// Time for the worker to write out its audit log.
constexpr std::chrono::seconds kWorkerGrace{5};

Result<> confine() {
  if (::geteuid() == 0) {
    // To trace and kill the sandbox's tasks, and to open their mem and map_files.
    TRY(become(private_uid(), private_uid(),
               {CAP_SYS_PTRACE, CAP_KILL, CAP_DAC_OVERRIDE, CAP_CHECKPOINT_RESTORE}));
  }
  Filter filter(SCMP_ACT_ERRNO(ENOSYS), SCMP_ACT_KILL_PROCESS);
  allow_threaded_runtime(filter);
  filter.allow({SYS_accept4, SYS_alarm, SYS_newfstatat, SYS_openat, SYS_fstatfs, SYS_getdents64,
                SYS_kcmp, SYS_kill, SYS_openat2, SYS_pidfd_getfd, SYS_pidfd_open,
                SYS_pidfd_send_signal, SYS_ptrace, SYS_readlinkat, SYS_wait4, SYS_waitid});
  filter.add(SCMP_ACT_ALLOW, SYS_fcntl, {int_is(1, F_OFD_SETLK)});
  return explain(filter.load(), "loading the escort's seccomp filter");
}

class Supervisor {
 public:
  Supervisor(Sandbox& sandbox, int stop_signals, int past_locks)
      : sandbox_(sandbox), stop_signals_(stop_signals), past_locks_(past_locks) {}

  void run() {
    const Ending ending = await_ending();
    // From here on, whoever wants the devices waits for them.
    for (int lock = kFirstLock; lock < past_locks_; ++lock) std::ignore = set_flag(lock, false);
    if (init_) std::ignore = signal_process(init_.get(), SIGKILL);
    ::shutdown(kListenerChannel, SHUT_RDWR);
    if (!wait_readable(kWorkerPidfd, kWorkerGrace)) {
      std::ignore = signal_process(kWorkerPidfd, SIGKILL);
      wait_readable(kWorkerPidfd, kForever);
    }
    await_hang_up(kLifeline);
    // The first process of a pid namespace outlasts all the others, and so their mappings.
    if (init_) wait_readable(init_.get(), kForever);
    if (launcher_) std::ignore = send_message(launcher_.get(), ending);
    // Whoever waits for our hang-up must find the locks free, so those go first.
    for (int lock = kFirstLock; lock < past_locks_; ++lock) ::close(lock);
  }

 private:
  Ending await_ending() {
    for (;;) {
      switch (wait_for_any(std::array<int, 6>{kListenerChannel, init_.get(), kWorkerPidfd,
                                              kControlSocket, launcher_.get(), stop_signals_})) {
        case 0:
          return hear_worker();
        case 1:
          return Ending::kExited;
        case 2:
          return Ending::kWorkerDied;
        case 3:
          if (asked_to_end()) return Ending::kAsked;
          break;
        default:
          return Ending::kAsked;
      }
    }
  }

  Ending hear_worker() const {
    Hang hang;
    if (!receive_message(kListenerChannel, hang)) return Ending::kWorkerDied;
    for (int lock = kFirstLock + 1; lock < past_locks_; ++lock, hang.locks >>= 1U) {
      if ((hang.locks & 1U) == 0) continue;
      std::ignore =
          write_at(lock, 0, text_bytes("it hung, or a chip that may be linked to it did"));
    }
    return Ending::kDeviceHung;
  }

  bool asked_to_end() {
    auto connection = accept_from(kControlSocket);
    if (!connection) return false;
    Control control;
    // A launcher connects before it starts anything, so one that fails later ends the sandbox.
    const auto received = receive_message(connection->get(), control);
    if (received && control.kind == Control::Kind::kAttach) {
      const auto attached = attach(control.init, received->descriptor);
      std::ignore = send_message(connection->get(), Answer{attached ? 0 : attached.error().value});
      if (attached) launcher_ = std::move(*connection);
      return !launcher_;
    }
    asker_ = std::move(*connection);
    return true;
  }

  SysResult<> attach(pid_t init, const UniqueFd& listener) {
    if (!listener) return fail(EBADF);
    const Task task = TRY(Task::open(init));
    UniqueFd pidfd = TRY(open_pidfd(init));
    TRY(sandbox_.adopt(task));
    init_ = std::move(pidfd);
    return send_message(kListenerChannel, Answer{}, listener.get());
  }

  Sandbox& sandbox_;
  int stop_signals_;
  int past_locks_;
  UniqueFd init_;
  UniqueFd launcher_;
  UniqueFd asker_;
};

}  // namespace

Result<> run() {
  // The first descriptor that we open lies just past the inherited locks.
  const UniqueFd child_signals = TRY(explain(catch_signals({SIGCHLD}), "signalfd"));
  const UniqueFd stop_signals = TRY(explain(catch_signals({SIGTERM, SIGINT}), "signalfd"));
  TRY(explain(catch_signals({SIGALRM}), "signalfd"));  // only the tracer's thread unblocks it
  TRY(confine());
  report_ready(kReadyChannel);

  Sandbox sandbox;
  std::thread([&] { serve_lookups(kLookupChannel, sandbox); }).detach();
  std::thread([&] { serve_tracing(kTracerChannel, sandbox, child_signals.get()); }).detach();
  Supervisor supervisor(sandbox, stop_signals.get(), child_signals.get());
  supervisor.run();
  std::_Exit(EXIT_SUCCESS);
}

}  // namespace devgate::escort
