#include "proxy/launch/peer_context.h"

#include <sched.h>
#include <sys/resource.h>

#include <climits>
#include <sstream>

#include "policy/base/number.h"
#include "proxy/os/socket.h"
#include "proxy/os/task.h"

namespace devgate::launch {
namespace {

// A line of /proc/PID/cgroup is ID:CONTROLLERS:PATH.
std::string file_that_joins(const std::string& line) {
  const size_t first = line.find(':') + 1;
  const size_t second = line.find(':', first);
  std::string mount = line.substr(first, second - first);
  if (mount.starts_with("name=")) mount.erase(0, mount.find('=') + 1);
  if (mount.empty() && os::status_at(AT_FDCWD, "/sys/fs/cgroup/unified")) mount = "unified";
  return "/sys/fs/cgroup/" + mount + line.substr(second + 1) + "/cgroup.procs";
}

Result<> join_cgroups(const os::Task& task) {
  const std::string own = "\n" + os::read_file(AT_FDCWD, "/proc/self/cgroup").value_or("");
  std::istringstream lines(os::read_file(task.dir(), "cgroup").value_or(""));
  for (std::string line; std::getline(lines, line);) {
    if (own.find("\n" + line + "\n") != std::string::npos) continue;
    const std::string path = file_that_joins(line);
    if (path.find("/../") != std::string::npos)
      return fail("`devgate run` is in a cgroup outside the daemon's cgroup namespace");
    TRY(explain(os::write_file(path, "0"), "joining the cgroup of `devgate run`: " + path));
  }
  return {};
}

// The limits come from /proc, since prlimit needs a capability that root may lack. Raising a hard
// limit needs it too.
SysResult<> copy_limits(const os::Task& task) {
  constexpr size_t kSoftColumn = 26;
  constexpr size_t kHardColumn = 47;
  std::istringstream lines(TRY(os::read_file(task.dir(), "limits")));
  std::string line;
  std::getline(lines, line);  // the heading
  for (int number = 0; number < RLIMIT_NLIMITS && std::getline(lines, line); ++number) {
    const auto at = [&](size_t column) {
      return leading_number<rlim_t>(line.substr(column), 10).value_or(RLIM_INFINITY);
    };
    rlimit limit{at(kSoftColumn), at(kHardColumn)};
    if (::setrlimit(number, &limit) == 0) continue;
    TRY(sys(::getrlimit(number, &limit)));
    limit.rlim_cur = std::min(limit.rlim_max, at(kSoftColumn));
    TRY(sys(::setrlimit(number, &limit)));
  }
  return {};
}

SysResult<> copy_scheduling(pid_t process) {
  std::array<cpu_set_t, 8> cpus{};
  TRY(sys(::sched_getaffinity(process, sizeof(cpus), cpus.data())));
  TRY(sys(::sched_setaffinity(0, sizeof(cpus), cpus.data())));
  TRY(sys(::setpriority(PRIO_PROCESS, 0, ::getpriority(PRIO_PROCESS, static_cast<id_t>(process)))));
  return {};
}

SysResult<> join_namespaces(const os::Task& task) {
  const os::UniqueFd own = TRY(os::open_file("/proc/self", O_PATH));
  for (const char* name : {"ns/net", "ns/mnt"}) {
    const os::UniqueFd theirs = TRY(os::open_at(task.dir(), name, O_RDONLY));
    if (os::id_of(TRY(os::status_of(theirs.get()))) !=
        os::id_of(TRY(os::status_at(own.get(), name))))
      TRY(sys(::setns(theirs.get(), 0)));
  }
  return {};
}

}  // namespace

SysResult<Peer> peer_at(int socket) {
  const ucred peer = TRY(os::peer_of(socket));
  std::vector<gid_t> groups(NGROUPS_MAX);
  auto length = static_cast<socklen_t>(groups.size() * sizeof(gid_t));
  TRY(sys(::getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, groups.data(), &length)));
  groups.resize(length / sizeof(gid_t));
  return Peer{peer.pid, {peer.uid, peer.gid, std::move(groups)}};
}

Result<> inherit_peer_context(const Peer& peer) {
  const char* what = "finding `devgate run`";
  const os::Task task = TRY(explain(os::Task::open(peer.process), what));
  TRY(explain(copy_limits(task), "taking the limits of `devgate run`"));
  TRY(explain(copy_scheduling(peer.process), "taking the priority and CPUs of `devgate run`"));
  // This check comes after the reads by pid, since another process might have taken that pid.
  if (!TRY(explain(task.credentials(), what)).are_all(peer.user.uid, peer.user.gid))
    return fail("`devgate run` has changed its user");
  TRY(join_cgroups(task));
  TRY(explain(join_namespaces(task), "joining the namespaces of `devgate run`"));
  if (os::status_at(task.dir(), "root").map(&os::id_of) !=
      os::status_at(AT_FDCWD, "/").map(&os::id_of))
    return fail("`devgate run` cannot be used in a chroot");
  return {};
}

}  // namespace devgate::launch
