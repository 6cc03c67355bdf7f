#include "proxy/escort/supervise.h"

#include <linux/capability.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>

#include <cstdlib>
#include <sstream>
#include <thread>

#include "proxy/escort/attachment.h"
#include "proxy/escort/visit.h"
#include "proxy/os/files.h"
#include "proxy/os/filter.h"
#include "proxy/os/locks.h"
#include "proxy/os/mounts.h"
#include "proxy/os/privileges.h"
#include "proxy/os/waiting.h"

namespace devgate::escort {
namespace {

// Time for the worker to write out its audit log.
constexpr std::chrono::seconds kWorkerGrace{5};

struct TracerLink {
  UniqueFd channel;
  UniqueFd pidfd;
};

Result<TracerLink> start_tracer(const std::string& cgroup_files) {
  const std::string program = TRY(find_program("devgate-tracer"));
  SocketPair channel = TRY(explain(make_channel(), "socketpair"));
  const UniqueFd lookups(kLookupChannel);
  const UniqueFd tracing(kTracerChannel);
  std::vector inherited{channel.far.get(), lookups.get(), tracing.get()};
  std::vector<UniqueFd> cgroups;
  std::istringstream lines(cgroup_files);
  for (std::string path; std::getline(lines, path);)
    inherited.push_back(cgroups.emplace_back(TRY(explain(open_file(path, O_WRONLY), path))).get());
  TRY(explain(send_message(channel.near.get(), low_word(cgroups.size())), "telling the tracer"));
  // Through /proc/self, the tracer can open its own program and libraries by the mounts they came
  // from.
  if (::geteuid() == 0) TRY(explain(unshare_read_only(), "making a read-only mount namespace"));
  // A tracer that nobody reaps would keep the sandbox's init from ever ending.
  ::prctl(PR_SET_CHILD_SUBREAPER, 1);
  Child child = TRY(explain(spawn(program, inherited), program));
  std::ignore = std::signal(SIGCHLD, SIG_IGN);
  return TracerLink{std::move(channel.near), std::move(child.pidfd)};
}

// After this, the supervisor can open no file, and can signal only processes whose pidfds it has.
Result<> confine() {
  if (::geteuid() == 0) TRY(become(private_uid(), private_uid(), {CAP_KILL}));
  Filter filter(SCMP_ACT_ERRNO(ENOSYS), SCMP_ACT_KILL_PROCESS);
  allow_threaded_runtime(filter);
  filter.allow({SYS_accept4, SYS_pidfd_send_signal, SYS_timerfd_settime});
  filter.add(SCMP_ACT_ALLOW, SYS_fcntl, {int_is(1, F_OFD_SETLK)});
  filter.add(SCMP_ACT_ALLOW, SYS_getsockopt, {int_is(1, SOL_SOCKET), int_is(2, SO_PEERCRED)});
  return explain(filter.load(), "loading the supervisor's seccomp filter");
}

class Supervisor {
 public:
  struct Descriptors {
    int stop_signals = -1;
    int broker = -1;  // readable once the broker has answered, or died
    int deadline = -1;
    int past_locks = 0;
  };

  Supervisor(TracerLink tracer, const Terms& terms, CallerVisit& caller, Descriptors descriptors)
      : tracer_(std::move(tracer)),
        terms_(terms),
        caller_(caller),
        stop_signals_(descriptors.stop_signals),
        broker_(descriptors.broker),
        deadline_(descriptors.deadline),
        past_locks_(descriptors.past_locks) {}

  void run() {
    const Ending ending = await_ending();
    // With the flags cleared, a request for these devices waits for them instead of failing.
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
    // The tracer is in the worker's cgroups, which can be removed only once they are empty.
    ::shutdown(tracer_.channel.get(), SHUT_RDWR);
    wait_readable(tracer_.pidfd.get(), kForever);
    if (launcher_) std::ignore = send_message(launcher_.get(), ending);
    std::ignore = write_at(kFirstLock, 0, bytes_of(ending));
    // A process that waits for the supervisor's hang-up must find the locks free, so close them
    // first.
    for (int lock = kFirstLock; lock < past_locks_; ++lock) ::close(lock);
  }

 private:
  Ending await_ending() {
    for (;;) {
      switch (wait_for_any(std::array<int, 11>{kListenerChannel, init_.get(), watched_.get(),
                                               kWorkerPidfd, kControlSocket, caller_.arrival(),
                                               broker_, init_ ? tracer_.channel.get() : -1,
                                               launcher_.get(), stop_signals_, deadline_})) {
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
        case 7:
          return hear_tracer();
        default:
          return Ending::kAsked;
      }
    }
  }

  // The deadline starts only now, so that it excludes the worker's start. 0 seconds disables it.
  SysResult<> start_deadline() {
    broker_ = -1;
    const itimerspec once{.it_value = {.tv_sec = terms_.attach_seconds}};
    TRY(sys(::timerfd_settime(deadline_, 0, &once, nullptr)));
    return {};
  }

  Ending hear_tracer() const {
    Ending said{};
    return receive_message(tracer_.channel.get(), said) ? Ending::kExited : Ending::kTracerDied;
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
    const bool watches = kind == Control::Kind::kWatchContainer;
    const auto fitting =
        terms_.for_container != 0 ? Control::Kind::kAttachContainer : Control::Kind::kAttach;
    if (!watches && kind != fitting) return fail(EINVAL);
    // A non-root user who attached a sandbox of their own making could, from outside it, take the
    // descriptors that are injected into it.
    if (!watches && visit.is_callers) return fail(EPERM);
    if (kind == Control::Kind::kAttach && !visit.listener) return fail(EBADF);
    TRY(send_message(tracer_.channel.get(), Attachment{visit.control, visit.is_callers ? 1U : 0U,
                                                       terms_.caller, visit.group}));
    (watches ? watched_ : init_) = TRY(receive_answer(tracer_.channel.get())).descriptor;
    // If this fails, the worker has died.
    if (kind == Control::Kind::kAttach)
      std::ignore = send_message(kListenerChannel, Answer{}, visit.listener.get());
    broker_ = deadline_ = -1;
    return {};
  }

  TracerLink tracer_;
  Terms terms_;
  CallerVisit& caller_;
  int stop_signals_;
  int broker_;
  int deadline_;
  int past_locks_;
  UniqueFd init_;
  UniqueFd watched_;  // in place of init_, for a sandbox that uses only the API
  UniqueFd launcher_;
  std::vector<UniqueFd> visitors_;  // peers learn from the hang-up that the sandbox is gone
};

}  // namespace

Result<> run() {
  // The first descriptor opened here lies just past the inherited locks.
  const UniqueFd stop_signals = TRY(explain(catch_signals({SIGTERM, SIGINT}), "signalfd"));
  Terms terms;
  TRY(explain(read_at(kTermsFile, 0, bytes_of(terms)), "reading the supervisor's settings"));
  const std::string stated =
      TRY(explain(read_all(UniqueFd(kTermsFile).get()), "reading the supervisor's settings"));
  TracerLink tracer = TRY(start_tracer(stated.substr(sizeof(terms))));
  const UniqueFd deadline =
      TRY(explain(sys_fd(::timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC)), "timerfd"));
  const UniqueFd broker = TRY(explain(sys_fd(::fcntl(kReadyChannel, F_DUPFD_CLOEXEC, 0)), "dup"));
  CallerVisit caller(TRY(explain(make_eventfd(), "eventfd")));
  TRY(confine());
  report_ready(kReadyChannel);
  ::shutdown(broker.get(), SHUT_WR);

  if (terms.has_caller != 0) std::thread([&] { caller.await(kCallerSocket); }).detach();
  Supervisor supervisor(std::move(tracer), terms, caller,
                        {stop_signals.get(), broker.get(), deadline.get(), stop_signals.get()});
  supervisor.run();
  std::_Exit(EXIT_SUCCESS);
}

}  // namespace devgate::escort
