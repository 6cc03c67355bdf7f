#include "proxy/supervisor/supervise.h"

#include <linux/capability.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>

#include <cstdlib>
#include <sstream>
#include <thread>

#include "proxy/ipc/attachment.h"
#include "proxy/os/files.h"
#include "proxy/os/filter.h"
#include "proxy/os/locks.h"
#include "proxy/os/mounts.h"
#include "proxy/os/privileges.h"
#include "proxy/os/waiting.h"
#include "proxy/supervisor/control_conn.h"

namespace devgate::supervisor {
namespace {

// Time for the worker to write out its audit log.
constexpr std::chrono::seconds kWorkerGrace{5};

struct TracerLink {
  os::UniqueFd channel;
  os::UniqueFd pidfd;
};

Result<TracerLink> start_tracer(const std::string& cgroup_files) {
  const std::string program = TRY(os::find_program("devgate-tracer"));
  os::SocketPair channel = TRY(explain(os::make_channel(), "socketpair"));
  const os::UniqueFd lookups(kLookupChannel);
  const os::UniqueFd tracing(kTracerChannel);
  std::vector inherited{channel.far.get(), lookups.get(), tracing.get()};
  std::vector<os::UniqueFd> cgroups;
  std::istringstream lines(cgroup_files);
  for (std::string path; std::getline(lines, path);)
    inherited.push_back(
        cgroups.emplace_back(TRY(explain(os::open_file(path, O_WRONLY), path))).get());
  TRY(explain(os::send_message(channel.near.get(), low_word(cgroups.size())),
              "telling the tracer"));
  // Through /proc/self, the tracer can open its own program and libraries by the mounts they came
  // from.
  if (::geteuid() == 0) TRY(explain(os::unshare_read_only(), "making a read-only mount namespace"));
  // A tracer that nobody reaps would keep the sandbox's init from ever ending.
  ::prctl(PR_SET_CHILD_SUBREAPER, 1);
  os::Child child = TRY(explain(os::spawn(program, inherited), program));
  std::ignore = std::signal(SIGCHLD, SIG_IGN);
  return TracerLink{std::move(channel.near), std::move(child.pidfd)};
}

// After this, the supervisor can open no file, and can signal only processes whose pidfds it has.
Result<> confine() {
  if (::geteuid() == 0) TRY(os::become(os::private_uid(), os::private_uid(), {CAP_KILL}));
  os::Filter filter(SCMP_ACT_ERRNO(ENOSYS), SCMP_ACT_KILL_PROCESS);
  os::allow_threaded_runtime(filter);
  filter.allow({SYS_accept4, SYS_pidfd_send_signal, SYS_timerfd_settime});
  filter.add(SCMP_ACT_ALLOW, SYS_fcntl, {os::int_is(1, F_OFD_SETLK)});
  filter.add(SCMP_ACT_ALLOW, SYS_getsockopt,
             {os::int_is(1, SOL_SOCKET), os::int_is(2, SO_PEERCRED)});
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

  Supervisor(TracerLink tracer, const SupervisorConfig& config, PeerControlConn& peer,
             Descriptors descriptors)
      : tracer_(std::move(tracer)),
        config_(config),
        peer_(peer),
        stop_signals_(descriptors.stop_signals),
        broker_(descriptors.broker),
        deadline_(descriptors.deadline),
        past_locks_(descriptors.past_locks) {}

  void run() {
    const EndReason ending = await_end();
    // With the flags cleared, a request for these devices waits for them instead of failing.
    for (int lock = kFirstLock; lock < past_locks_; ++lock) std::ignore = os::set_flag(lock, false);
    if (init_) std::ignore = os::signal_process(init_.get(), SIGKILL);
    ::shutdown(kListenerChannel, SHUT_RDWR);
    if (!os::wait_readable(kWorkerPidfd, kWorkerGrace)) {
      std::ignore = os::signal_process(kWorkerPidfd, SIGKILL);
      os::wait_readable(kWorkerPidfd, os::kForever);
    }
    os::await_hang_up(kExitPipe);
    // The first process of a pid namespace outlasts all the others, and so their mappings.
    if (init_) os::wait_readable(init_.get(), os::kForever);
    // The tracer is in the worker's cgroups, which can be removed only once they are empty.
    ::shutdown(tracer_.channel.get(), SHUT_RDWR);
    os::wait_readable(tracer_.pidfd.get(), os::kForever);
    if (launcher_) std::ignore = os::send_message(launcher_.get(), ending);
    std::ignore = os::write_at(kFirstLock, 0, bytes_of(ending));
    // A process that waits for the supervisor's hang-up must find the locks free, so close them
    // first.
    for (int lock = kFirstLock; lock < past_locks_; ++lock) ::close(lock);
  }

 private:
  EndReason await_end() {
    for (;;) {
      switch (os::wait_for_any(std::array<int, 11>{kListenerChannel, init_.get(), watched_.get(),
                                                   kWorkerPidfd, kControlSocket, peer_.arrival(),
                                                   broker_, init_ ? tracer_.channel.get() : -1,
                                                   launcher_.get(), stop_signals_, deadline_})) {
        case 0:
          return on_worker_message();
        case 1:
        case 2:
          return EndReason::kExited;
        case 3:
          return EndReason::kWorkerDied;
        case 4:
          if (ends_sandbox(accept_control(kControlSocket))) return EndReason::kAsked;
          break;
        case 5:
          if (ends_sandbox(peer_.take())) return EndReason::kAsked;
          break;
        case 6:
          if (!start_deadline()) return EndReason::kAsked;
          break;
        case 7:
          return on_tracer_message();
        default:
          return EndReason::kAsked;
      }
    }
  }

  // The deadline starts only now, so that it excludes the worker's start. 0 seconds disables it.
  SysResult<> start_deadline() {
    broker_ = -1;
    const itimerspec once{.it_value = {.tv_sec = config_.attach_seconds}};
    TRY(sys(::timerfd_settime(deadline_, 0, &once, nullptr)));
    return {};
  }

  EndReason on_tracer_message() const {
    EndReason said{};
    return os::receive_message(tracer_.channel.get(), said) ? EndReason::kExited
                                                            : EndReason::kTracerDied;
  }

  EndReason on_worker_message() const {
    Hang hang;
    if (!os::receive_message(kListenerChannel, hang)) return EndReason::kWorkerDied;
    for (int lock = kFirstLock + 1; lock < past_locks_; ++lock, hang.locks >>= 1U) {
      if ((hang.locks & 1U) == 0) continue;
      std::ignore =
          os::write_at(lock, 0, text_bytes("it hung, or a chip that may be linked to it did"));
    }
    return EndReason::kDeviceHung;
  }

  bool is_attached() const { return init_ || watched_; }

  // A launcher connects before it starts anything, so one that fails later ends the sandbox.
  bool ends_sandbox(SysResult<ControlConn> conn) {
    if (!conn) return false;
    os::UniqueFd& connection = connections_.emplace_back(std::move(conn->connection));
    if (conn->control.kind == Control::Kind::kEnd) return true;
    const auto attached = attach(*conn);
    std::ignore = os::send_message(connection.get(),
                                   ipc::ReplyMessage{attached ? 0 : attached.error().value});
    if (attached && conn->control.kind == Control::Kind::kAttach) {
      launcher_ = std::move(connection);
    }
    return !is_attached();
  }

  SysResult<> attach(const ControlConn& conn) {
    const Control::Kind kind = conn.control.kind;
    if (is_attached()) return fail(EBUSY);
    const bool watches = kind == Control::Kind::kWatchContainer;
    const auto fitting =
        config_.for_container != 0 ? Control::Kind::kAttachContainer : Control::Kind::kAttach;
    if (!watches && kind != fitting) return fail(EINVAL);
    // A non-root user who attached a sandbox of their own making could, from outside it, take the
    // descriptors that are injected into it.
    if (!watches && conn.from_peer) return fail(EPERM);
    if (kind == Control::Kind::kAttach && !conn.listener) return fail(EBADF);
    TRY(os::send_message(
        tracer_.channel.get(),
        tracer::Attachment{conn.control, conn.from_peer ? 1U : 0U, config_.peer_uid, conn.group}));
    (watches ? watched_ : init_) = TRY(ipc::receive_reply(tracer_.channel.get())).descriptor;
    // If this fails, the worker has died.
    if (kind == Control::Kind::kAttach)
      std::ignore = os::send_message(kListenerChannel, ipc::ReplyMessage{}, conn.listener.get());
    broker_ = deadline_ = -1;
    return {};
  }

  TracerLink tracer_;
  SupervisorConfig config_;
  PeerControlConn& peer_;
  int stop_signals_;
  int broker_;
  int deadline_;
  int past_locks_;
  os::UniqueFd init_;
  os::UniqueFd watched_;  // in place of init_, for a sandbox that uses only the API
  os::UniqueFd launcher_;
  std::vector<os::UniqueFd> connections_;  // peers learn from the hang-up that the sandbox is gone
};

}  // namespace

Result<> run() {
  // The first descriptor opened here lies just past the inherited locks.
  const os::UniqueFd stop_signals = TRY(explain(os::catch_signals({SIGTERM, SIGINT}), "signalfd"));
  SupervisorConfig config;
  TRY(explain(os::read_at(kConfigFile, 0, bytes_of(config)), "reading the supervisor's settings"));
  const std::string stated = TRY(
      explain(os::read_all(os::UniqueFd(kConfigFile).get()), "reading the supervisor's settings"));
  TracerLink tracer = TRY(start_tracer(stated.substr(sizeof(config))));
  const os::UniqueFd deadline =
      TRY(explain(os::sys_fd(::timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC)), "timerfd"));
  const os::UniqueFd broker =
      TRY(explain(os::sys_fd(::fcntl(kReadyChannel, F_DUPFD_CLOEXEC, 0)), "dup"));
  PeerControlConn peer(TRY(explain(os::make_eventfd(), "eventfd")));
  TRY(confine());
  os::report_ready(kReadyChannel);
  ::shutdown(broker.get(), SHUT_WR);

  if (config.has_peer != 0) std::thread([&] { peer.await(kPeerSocket); }).detach();
  Supervisor supervisor(std::move(tracer), config, peer,
                        {stop_signals.get(), broker.get(), deadline.get(), stop_signals.get()});
  supervisor.run();
  std::_Exit(EXIT_SUCCESS);
}

}  // namespace devgate::supervisor
