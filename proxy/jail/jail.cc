#include "proxy/jail/jail.h"

#include <linux/kcmp.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>

#include <filesystem>
#include <set>

#include "policy/base/cast.h"
#include "proxy/os/listener.h"
#include "proxy/os/mounts.h"
#include "proxy/os/privileges.h"
#include "proxy/os/userfaultfd.h"

namespace devgate::jail {
namespace {

// Fresh nodes, not bind mounts: a sandbox that found a path to one must not be able to open it.
SysResult<> make_private_node(const drivers::DeviceNode& node, uid_t owner) {
  const std::filesystem::path path = node.path;
  TRY(os::make_dirs(path.parent_path(), 0755));
  const auto made = os::make_node(path, (node.block ? S_IFBLK : S_IFCHR) | 0600,
                                  makedev(node.major_number, node.minor_number));
  if (!made && made.error() != Errno{EEXIST}) return made;  // devices may share a node
  TRY(sys(::chown(path.c_str(), owner, owner)));
  return {};
}

Result<> enter_empty_root(std::span<const drivers::Device> devices, uid_t owner) {
  TRY(explain(sys(::unshare(CLONE_NEWNS | CLONE_NEWNET | CLONE_NEWIPC)), "making namespaces"));
  const os::UniqueFd root = TRY(explain(os::make_mount("tmpfs", {{"mode", "0755"}, {"size", "4k"}},
                                                       MOUNT_ATTR_NOSUID | MOUNT_ATTR_NOEXEC),
                                        "mounting tmpfs"));
  TRY(explain(os::enter_root(root.get()), "pivot_root"));
  for (const drivers::Device& device : devices) {
    if (!device.model.empty()) continue;
    for (const drivers::DeviceNode& node : device.nodes) {
      TRY(explain(make_private_node(node, owner), "making " + node.path));
    }
  }
  return explain(os::make_read_only(root.get()), "remounting read-only");
}

Result<> allow_pinning(uint64_t bytes) {
  const rlimit limit{bytes, bytes};
  TRY(explain(sys(::setrlimit(RLIMIT_MEMLOCK, &limit)),
              "setting RLIMIT_MEMLOCK to the pinned_bytes quota (needs CAP_SYS_RESOURCE)"));
  return {};
}

// What opening the nodes takes, and running a model.
os::Filter backend_filter() {
  os::Filter filter(SCMP_ACT_ERRNO(ENOSYS), SCMP_ACT_KILL_PROCESS);
  os::allow_threaded_runtime(filter);
  filter.allow({SYS_fchmod, SYS_ftruncate});
  // A directory descriptor from the sandbox would be a way out of the empty root.
  filter.add(SCMP_ACT_ALLOW, SYS_openat, {os::int_is(0, low_word(as_register(AT_FDCWD)))});
  return filter;
}

void allow_ioctl(uint64_t request, os::Filter& filter) {
  filter.add(SCMP_ACT_ALLOW, SYS_ioctl, {os::int_is(1, request)});
}

void allow_driver_ioctls(const policy::Policy& policy, os::Filter& filter) {
  const policy::Profile& profile = policy.profile;
  std::set<uint32_t> requests;  // a set, since an ioctl's cases share one number
  for (const size_t index : profile.guard_ioctls) requests.insert(profile.ioctls[index].request);
  for (const policy::Ioctl& ioctl : profile.ioctls) {
    // The gate itself unmaps what is left at the last close.
    if (policy.ioctls[ioctl.index].reachable() || ioctl.dma_unmap || ioctl.unpin) {
      requests.insert(ioctl.request);
    }
  }
  for (const uint32_t request : requests) allow_ioctl(request, filter);
}

}  // namespace

Result<> enter_jail(const ipc::SandboxRecord& sandbox, uint64_t pinned_bytes,
                    std::initializer_list<int> capabilities) {
  for (const std::string& cgroup : sandbox.cgroups)
    TRY(explain(os::write_file(cgroup, "0"), cgroup));
  TRY(allow_pinning(pinned_bytes));
  // The limit counts the tasks of a uid, and each jailed process has a uid to itself.
  constexpr rlim_t kMaxThreads = 4096;
  TRY(explain(os::lower_limit(RLIMIT_NPROC, kMaxThreads, kMaxThreads), "setting RLIMIT_NPROC"));
  TRY(enter_empty_root(sandbox.devices, os::private_uid()));
  return os::become(os::private_uid(), os::private_uid(), capabilities);
}

os::Filter worker_filter(std::span<const policy::Policy* const> policies) {
  os::Filter filter = backend_filter();
  filter.allow(
      {SYS_epoll_create1, SYS_epoll_ctl, SYS_epoll_wait, SYS_eventfd2, SYS_fsync, SYS_uname});
  filter.allow({SYS_accept4, SYS_bind, SYS_connect, SYS_getsockname, SYS_getsockopt, SYS_listen});
  for (const int call : {SYS_socket, SYS_socketpair}) {
    filter.add(SCMP_ACT_ALLOW, call, {os::int_is(0, AF_UNIX)});
  }
  for (const uint64_t option : {uint64_t{SO_SNDBUF}, uint64_t{SO_RCVTIMEO}}) {
    filter.add(SCMP_ACT_ALLOW, SYS_setsockopt, {os::int_is(1, SOL_SOCKET), os::int_is(2, option)});
  }
  for (const uint64_t comparison : {uint64_t{KCMP_EPOLL_TFD}, uint64_t{KCMP_VM}}) {
    filter.add(SCMP_ACT_ALLOW, SYS_kcmp, {os::int_is(2, comparison)});
  }

  // A file's owner gets signals only from its own uid, so F_SETOWN_EX cannot signal another
  // process.
  for (const int command : {F_OFD_SETLK, F_OFD_GETLK, F_SETOWN_EX, F_GETOWN_EX}) {
    filter.add(SCMP_ACT_ALLOW, SYS_fcntl, {os::int_is(1, as_register(command))});
  }

  for (const uint64_t request :
       {SECCOMP_IOCTL_NOTIF_RECV, SECCOMP_IOCTL_NOTIF_SEND, SECCOMP_IOCTL_NOTIF_ID_VALID,
        SECCOMP_IOCTL_NOTIF_ADDFD, uint64_t{os::kNotifSetFlags}}) {
    allow_ioctl(request, filter);
  }
  for (const uint64_t request : os::Userfaultfd::kRequests) allow_ioctl(request, filter);
  for (const policy::Policy* policy : policies) {
    if (!policy->profile.executor) allow_driver_ioctls(*policy, filter);
  }
  return filter;
}

os::Filter executor_filter(std::span<const policy::Policy* const> policies) {
  os::Filter filter = backend_filter();
  for (const policy::Policy* policy : policies) {
    if (policy->profile.executor) allow_driver_ioctls(*policy, filter);
  }
  return filter;
}

os::Filter hand_over_filter(const policy::Profile& profile) {
  os::Filter filter = backend_filter();
  for (const policy::HandOverStep& step : profile.hand_over.steps) {
    std::vector<size_t> ioctls = step.routine_ioctls;
    if (!step.node && step.routine.empty()) ioctls.push_back(step.ioctl);
    for (const size_t index : ioctls) allow_ioctl(profile.ioctls[index].request, filter);
  }
  return filter;
}

}  // namespace devgate::jail
