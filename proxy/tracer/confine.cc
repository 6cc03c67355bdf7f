#include "proxy/tracer/confine.h"

#include <linux/capability.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <algorithm>
#include <cstdlib>

#include "proxy/ipc/attachment.h"
#include "proxy/os/filter.h"
#include "proxy/os/mounts.h"
#include "proxy/os/privileges.h"
#include "proxy/os/socket.h"
#include "proxy/os/waiting.h"
#include "proxy/tracer/map_files.h"

namespace devgate::tracer {
namespace {

// The reply has no room for a message. No step fails unless root lacks a right that `doctor` names.
SysResult<> or_refused(const Result<>& done) { return done ? SysResult<>() : fail(EPERM); }

SysResult<> check_owner(const os::Task& task, const Attachment& asked) {
  if (asked.has_owner == 0) return {};
  const os::Credentials credentials = TRY(task.credentials());
  if (!credentials.are_all(asked.user, asked.group)) return fail(EPERM);
  // Whoever made a user namespace has every capability in it.
  if (credentials.permitted != 0 && TRY(task.user_namespace_owner()) != asked.user)
    return fail(EPERM);
  return {};
}

SysResult<bool> shares_namespace(const os::Task& task, const std::string& kind) {
  return os::id_of(TRY(os::status_at(task.dir(), "ns/" + kind))) ==
         os::id_of(TRY(os::status_at(AT_FDCWD, "/proc/self/ns/" + kind)));
}

SysResult<> enter_empty_root() {
  const os::UniqueFd proc = TRY(os::make_mount("proc", {{"subset", "pid"}}));
  const os::UniqueFd root = TRY(os::make_mount("tmpfs", {{"mode", "0755"}, {"size", "4k"}}));
  TRY(os::enter_root(root.get()));
  TRY(os::attach_mount(proc.get(), "/proc"));
  return os::make_read_only(root.get());
}

os::Filter tracer_filter() {
  os::Filter filter(SCMP_ACT_ERRNO(ENOSYS), SCMP_ACT_KILL_PROCESS);
  os::allow_threaded_runtime(filter);
  filter.allow({SYS_alarm, SYS_newfstatat, SYS_openat, SYS_fstatfs, SYS_getdents64, SYS_kcmp,
                SYS_kill, SYS_openat2, SYS_pidfd_getfd, SYS_pidfd_open, SYS_ptrace, SYS_readlinkat,
                SYS_wait4, SYS_waitid});
  for (const int command : {F_SETOWN_EX, F_GETOWN_EX})
    filter.add(SCMP_ACT_ALLOW, SYS_fcntl, {os::int_is(1, as_register(command))});
  for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO, SO_TYPE}) {
    filter.add(SCMP_ACT_ALLOW, SYS_getsockopt,
               {os::int_is(1, SOL_SOCKET), os::int_is(2, as_register(option))});
  }
  return filter;
}

os::Filter parent_filter() {
  os::Filter filter(SCMP_ACT_ERRNO(ENOSYS), SCMP_ACT_KILL_PROCESS);
  os::allow_threaded_runtime(filter);
  filter.allow({SYS_wait4});
  filter.add(SCMP_ACT_ALLOW, SYS_openat, {os::bits_are(2, O_PATH, O_PATH)});
  return filter;
}

SysResult<os::UniqueFd> greet_worker(int channel) {
  os::UniqueFd carrier = TRY(os::make_eventfd());
  TRY(os::send_message(channel, ipc::ReplyMessage{}, carrier.get()));
  return carrier;
}

// `user` is 0 without root. `joins` is a pidfd, if there is a user namespace left to join.
SysResult<> confine_child(uid_t user, os::UniqueFd joins, Confined& confined) {
  TRY(enter_empty_root());
  if (user != 0) {
    TRY(or_refused(
        os::become(user, user, {CAP_SYS_ADMIN, CAP_SYS_PTRACE, CAP_KILL, CAP_DAC_OVERRIDE})));
  }
  if (joins) TRY(sys(::setns(joins.get(), CLONE_NEWUSER)));
  joins = {};
  // To trace and kill the sandbox's tasks, and to open their files in /proc.
  TRY(or_refused(os::keep_only({CAP_SYS_PTRACE, CAP_KILL, CAP_DAC_OVERRIDE})));
  TRY(sys(::prctl(PR_SET_DUMPABLE, 0)));
  TRY(sys(::prctl(PR_SET_PDEATHSIG, SIGKILL)));
  confined.lookup_carrier = TRY(greet_worker(tracer::kLookupChannel));
  confined.tracer_carrier = TRY(greet_worker(tracer::kTracerChannel));
  return tracer_filter().load();
}

// The child has changed the root for both.
SysResult<> confine_parent(uid_t user, int child) {
  for (const int channel : {tracer::kLookupChannel, tracer::kTracerChannel}) ::close(channel);
  TRY(ipc::receive_reply(child));
  if (user != 0) {
    TRY(or_refused(
        os::become(user, user, {CAP_SYS_PTRACE, CAP_DAC_OVERRIDE, CAP_CHECKPOINT_RESTORE})));
  } else {
    TRY(os::drop_capabilities());
  }
  return parent_filter().load();
}

[[noreturn]] void serve_child(pid_t child, int channel) {
  while (os::wait_for_any(std::array<int, 2>{channel, tracer::kSupervisor}) == 0) {
    if (serve_mapped_file(channel)) continue;
    // An exiting init drops its root before it kills the rest of its pid namespace.
    if (!os::open_file("/proc/1/root", O_PATH))
      std::ignore = os::send_message(tracer::kSupervisor, supervisor::EndReason::kExited);
    ::shutdown(tracer::kSupervisor, SHUT_WR);
    std::ignore = os::wait_for_exit(child);
    break;
  }
  std::_Exit(EXIT_SUCCESS);
}

// A container's root can signal the tracer, and could control it through a handler or a default
// action.
void block_all_signals() {
  sigset_t all;
  sigfillset(&all);
  ::pthread_sigmask(SIG_SETMASK, &all, nullptr);
  std::ignore = std::signal(SIGCHLD, SIG_DFL);
}

// The worker's device rules keep the tracer from any node that a container's root may make.
SysResult<> join_cgroups(uint32_t count) {
  for (uint32_t index = 0; index < count; ++index)
    TRY(os::write_all(os::UniqueFd(tracer::kFirstCgroup + low_int(index)).get(), "0"));
  return {};
}

SysResult<Confined> fork_into(const os::Task& init, os::UniqueFd pidfd,
                              supervisor::Control::Kind kind) {
  // Only the death of a namespace's first process takes all the others along.
  if (TRY(shares_namespace(init, "pid")) || !TRY(init.is_init())) return fail(ECHILD);
  const uid_t user = ::geteuid() == 0 ? os::private_uid() : 0;
  const bool has_user_namespace = !TRY(shares_namespace(init, "user"));
  if (user == 0) {
    // Without root, the rights for the rest come from the sandbox's user namespace.
    TRY(sys(::setns(pidfd.get(), CLONE_NEWUSER)));
    TRY(sys(::unshare(CLONE_NEWNS)));
  }
  TRY(sys(::setns(pidfd.get(), CLONE_NEWPID)));
  // Standard error may be a file on the host, which /proc/self/fd could reopen.
  TRY(sys(::dup2(STDOUT_FILENO, STDERR_FILENO)));
  block_all_signals();
  os::SocketPair channel = TRY(os::make_channel());
  const pid_t child = TRY(sys(::fork()));
  if (child == 0) {
    ::close(tracer::kSupervisor);
    channel.near = {};
    if (user == 0 || !has_user_namespace) pidfd = {};
    Confined confined{kind == supervisor::Control::Kind::kAttach ? Sandbox::Kind::kLaunched
                                                                 : Sandbox::Kind::kContainer,
                      std::move(channel.far)};
    const SysResult<> done = confine_child(user, std::move(pidfd), confined);
    const ipc::ReplyMessage answer{done ? 0 : done.error().value};
    if (!os::send_message(confined.map_files.get(), answer) || !done) std::_Exit(EXIT_FAILURE);
    return confined;
  }
  channel.far = {};
  TRY(confine_parent(user, channel.near.get()));
  TRY(ipc::send_reply(tracer::kSupervisor, ipc::Reply{{}, std::move(pidfd)}));
  serve_child(child, channel.near.get());
}

SysResult<Confined> attach() {
  uint32_t cgroups = 0;
  TRY(os::receive_message(tracer::kSupervisor, cgroups));
  const SysResult<> joined = join_cgroups(cgroups);
  Attachment asked;
  TRY(os::receive_message(tracer::kSupervisor, asked));
  TRY(joined);
  const os::Task init = TRY(os::Task::open(asked.control.init));
  os::UniqueFd pidfd = TRY(os::open_pidfd(init.id()));
  // Reading the task after opening the pidfd proves that the pidfd refers to that task.
  TRY(init.credentials());
  TRY(check_owner(init, asked));
  if (asked.control.kind != supervisor::Control::Kind::kWatchContainer)
    return fork_into(init, std::move(pidfd), asked.control.kind);
  TRY(ipc::send_reply(tracer::kSupervisor, ipc::Reply{{}, std::move(pidfd)}));
  std::_Exit(EXIT_SUCCESS);
}

}  // namespace

Confined become_tracer() {
  SysResult<Confined> confined = attach();
  if (confined) return std::move(*confined);
  std::ignore = ipc::send_reply(tracer::kSupervisor, tl::unexpected(confined.error()));
  std::_Exit(EXIT_FAILURE);
}

}  // namespace devgate::tracer
