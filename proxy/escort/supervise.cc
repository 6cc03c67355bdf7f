#include "proxy/escort/supervise.h"

#include <linux/capability.h>
#include <linux/nsfs.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>

#include <cstdlib>
#include <thread>

#include "proxy/escort/serve.h"
#include "proxy/escort/visit.h"
#include "proxy/os/filter.h"
#include "proxy/os/locks.h"
#include "proxy/os/privileges.h"
#include "proxy/os/waiting.h"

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
                SYS_pidfd_send_signal, SYS_ptrace, SYS_readlinkat, SYS_timerfd_settime, SYS_wait4,
                SYS_waitid});
  filter.add(SCMP_ACT_ALLOW, SYS_fcntl, {int_is(1, F_OFD_SETLK)});
  for (const int option : {SO_PEERCRED, SO_RCVTIMEO, SO_SNDTIMEO, SO_TYPE}) {
    filter.add(SCMP_ACT_ALLOW, SYS_getsockopt,
               {int_is(1, SOL_SOCKET), int_is(2, as_register(option))});
  }
  filter.add(SCMP_ACT_ALLOW, SYS_ioctl, {int_is(1, NS_GET_OWNER_UID)});
  return explain(filter.load(), "loading the escort's seccomp filter");
}

class Supervisor {
 public:
  struct Descriptors {
    int stop_signals = -1;
    int broker = -1;  // readable once the broker has answered, or died
    int deadline = -1;
    int past_locks = 0;
  };

  Supervisor(Sandbox& sandbox, const Terms& terms, CallerVisit& caller, Descriptors descriptors)
      : sandbox_(sandbox),
        terms_(terms),
        caller_(caller),
        stop_signals_(descriptors.stop_signals),
        broker_(descriptors.broker),
        deadline_(descriptors.deadline),
        past_locks_(descriptors.past_locks) {}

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
    // A caller could keep it from ending, but has no mapping of a device.
    if (init_) wait_readable(init_.get(), terms_.has_caller != 0 ? kWorkerGrace : kForever);
    if (launcher_) std::ignore = send_message(launcher_.get(), ending);
    std::ignore = write_at(kFirstLock, 0, bytes_of(ending));
    // Whoever waits for our hang-up must find the locks free, so those go first.
    for (int lock = kFirstLock; lock < past_locks_; ++lock) ::close(lock);
  }

 private:
  Ending await_ending() {
    for (;;) {
      switch (wait_for_any(std::array<int, 10>{
          kListenerChannel, init_.get(), watched_.get(), kWorkerPidfd, kControlSocket,
          caller_.arrival(), broker_, launcher_.get(), stop_signals_, deadline_})) {
        case 0:
          return hear_worker();
        case 1:
        case 2:
          return Ending::kExited;
        case 3:
          return Ending::kWorkerDied;
        case 4:
          if (ends_sandbox(receive_visit(kControlSocket))) return Ending::kAsked;
          break;
        case 5:
          if (ends_sandbox(caller_.take())) return Ending::kAsked;
          break;
        case 6:
          if (!start_deadline()) return Ending::kAsked;
          break;
        default:
          return Ending::kAsked;
      }
    }
  }

  // Not sooner, since the worker's start is no part of it. With 0 seconds it never comes.
  SysResult<> start_deadline() {
    broker_ = -1;
    const itimerspec once{.it_value = {.tv_sec = terms_.attach_seconds}};
    TRY(sys(::timerfd_settime(deadline_, 0, &once, nullptr)));
    return {};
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

  bool is_attached() const { return init_ || watched_; }

  // A launcher connects before it starts anything, so one that fails later ends the sandbox.
  bool ends_sandbox(SysResult<Visit> visit) {
    if (!visit) return false;
    UniqueFd& connection = visitors_.emplace_back(std::move(visit->connection));
    if (visit->control.kind == Control::Kind::kEnd) return true;
    const auto attached = attach(*visit);
    std::ignore = send_message(connection.get(), Answer{attached ? 0 : attached.error().value});
    if (attached && visit->control.kind == Control::Kind::kAttach) {
      launcher_ = std::move(connection);
    }
    return !is_attached();
  }

  SysResult<> attach(const Visit& visit) {
    const Control::Kind kind = visit.control.kind;
    if (is_attached()) return fail(EBUSY);
    const bool for_container = terms_.for_container != 0;
    if (kind == (for_container ? Control::Kind::kAttach : Control::Kind::kAttachContainer)) {
      return fail(EINVAL);
    }
    const std::optional<Owner> owner =
        terms_.has_caller != 0 ? std::optional(Owner{terms_.caller, visit.group}) : std::nullopt;
    Task task = TRY(Task::open(visit.control.init));
    UniqueFd pidfd = TRY(open_pidfd(task.id()));
    // The task is read after this, which shows that the pidfd is its own.
    switch (kind) {
      case Control::Kind::kAttach:
        if (!visit.listener) return fail(EBADF);
        TRY(sandbox_.adopt(std::move(task), Sandbox::Kind::kLaunched, owner));
        TRY(send_message(kListenerChannel, Answer{}, visit.listener.get()));
        init_ = std::move(pidfd);
        break;
      case Control::Kind::kAttachContainer:
        TRY(sandbox_.adopt(std::move(task), Sandbox::Kind::kContainer, owner));
        init_ = std::move(pidfd);
        break;
      case Control::Kind::kWatchContainer:
        TRY(check_owner(task, TRY(task.credentials()), owner));
        watched_ = std::move(pidfd);
        break;
      default:
        return fail(EPROTO);
    }
    broker_ = deadline_ = -1;
    return {};
  }

  Sandbox& sandbox_;
  Terms terms_;
  CallerVisit& caller_;
  int stop_signals_;
  int broker_;
  int deadline_;
  int past_locks_;
  UniqueFd init_;
  UniqueFd watched_;  // in place of init_, for a sandbox that uses only the API
  UniqueFd launcher_;
  std::vector<UniqueFd> visitors_;  // they learn from our hang-up that the sandbox is gone
};

}  // namespace

Result<> run() {
  // The first descriptor that we open lies just past the inherited locks.
  const UniqueFd child_signals = TRY(explain(catch_signals({SIGCHLD}), "signalfd"));
  const UniqueFd stop_signals = TRY(explain(catch_signals({SIGTERM, SIGINT}), "signalfd"));
  TRY(explain(catch_signals({SIGALRM}), "signalfd"));  // only the tracer's thread unblocks it
  Terms terms;
  TRY(explain(read_at(UniqueFd(kTermsFile).get(), 0, bytes_of(terms)), "reading the terms"));
  const UniqueFd deadline =
      TRY(explain(sys_fd(::timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC)), "timerfd"));
  const UniqueFd broker = TRY(explain(sys_fd(::fcntl(kReadyChannel, F_DUPFD_CLOEXEC, 0)), "dup"));
  CallerVisit caller(TRY(explain(make_eventfd(), "eventfd")));
  TRY(confine());
  report_ready(kReadyChannel);
  ::shutdown(broker.get(), SHUT_WR);

  Sandbox sandbox;
  std::thread([&] { serve_lookups(kLookupChannel, sandbox); }).detach();
  std::thread([&] { serve_tracing(kTracerChannel, sandbox, child_signals.get()); }).detach();
  if (terms.has_caller != 0) std::thread([&] { caller.await(kCallerSocket); }).detach();
  Supervisor supervisor(sandbox, terms, caller,
                        {stop_signals.get(), broker.get(), deadline.get(), child_signals.get()});
  supervisor.run();
  std::_Exit(EXIT_SUCCESS);
}

}  // namespace devgate::escort
