#include "proxy/launch/sandbox_filter.h"

#include <fcntl.h>
#include <linux/seccomp.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include <algorithm>

#include "policy/base/cast.h"
#include "policy/base/trapped_offset.h"
#include "proto/trapped.h"
#include "proxy/launch/denied_calls.h"
#include "proxy/os/filter.h"

namespace devgate::launch {
namespace {

// A rule cannot say "all but these", so the other types are covered by their common prefixes.
void trap_other_types(os::Filter& filter, uint32_t prefix, uint32_t mask) {
  if (!is_everyday_ioctl_type(prefix, mask)) {
    filter.add(SCMP_ACT_NOTIFY, SYS_ioctl,
               {os::bits_are(1, uint64_t{mask} << 8, uint64_t{prefix} << 8)});
  } else if (mask != 0xff) {
    const uint32_t longer = (mask >> 1) | 0x80;
    trap_other_types(filter, prefix, longer);
    trap_other_types(filter, prefix | (longer ^ mask), longer);
  }
}

void trap_opens(os::Filter& filter, bool any_mode) {
  const uint64_t mask =
      O_CREAT | O_DIRECTORY | O_PATH | kUntrappedOpen | (any_mode ? 0 : O_ACCMODE);
  const uint64_t flags = any_mode ? 0 : O_RDWR;
  filter.add(SCMP_ACT_NOTIFY, SYS_open, {os::bits_are(1, mask, flags)});
  filter.add(SCMP_ACT_NOTIFY, SYS_openat, {os::bits_are(2, mask, flags)});
}

}  // namespace

SysResult<std::string> sandbox_filter(std::span<const policy::Profile* const> granted) {
  os::Filter filter(SCMP_ACT_ALLOW, SCMP_ACT_ERRNO(ENOSYS));
  bool any_open_mode = false;
  bool private_mappings = false;
  for (const policy::Profile* profile : granted) {
    any_open_mode |= std::ranges::any_of(profile->nodes, &policy::Node::any_open_mode);
    private_mappings |= std::ranges::any_of(profile->nodes, &policy::Node::private_mappings);
    for (const policy::Ioctl& ioctl : profile->ioctls) {
      if (is_everyday_ioctl_type(_IOC_TYPE(ioctl.request))) {
        filter.add(SCMP_ACT_NOTIFY, SYS_ioctl, {os::int_is(1, ioctl.request)});
      }
    }
  }
  trap_opens(filter, any_open_mode);
  trap_other_types(filter, 0, 0);
  constexpr uint64_t kMapFlags = MAP_SHARED | MAP_ANONYMOUS | kUntrappedMap;
  filter.add(SCMP_ACT_NOTIFY, SYS_mmap, {os::bits_are(3, kMapFlags, MAP_SHARED)});
  if (private_mappings) {
    filter.add(SCMP_ACT_NOTIFY, SYS_mmap,
               {os::bits_are(3, kMapFlags, 0), os::at_least(5, kFirstTrappedPrivateOffset)});
  }
  for (const int call : {SYS_pread64, SYS_pwrite64}) {
    filter.add(SCMP_ACT_NOTIFY, call, {os::at_least(3, kFirstTrappedOffset)});
  }
  constexpr scmp_arg_cmp kUnmarked = os::is_not(5, kUntrappedLock);
  filter.add(SCMP_ACT_NOTIFY, SYS_flock, {kUnmarked});
  for (const int command : kLockCommands)
    filter.add(SCMP_ACT_NOTIFY, SYS_fcntl, {os::int_is(1, as_register(command)), kUnmarked});

  for (const DeniedCall& call : kDeniedCalls)
    filter.add(SCMP_ACT_ERRNO(static_cast<uint32_t>(call.error)), call.number);
  // A network namespace does not confine vsock sockets.
  filter.add(SCMP_ACT_ERRNO(EAFNOSUPPORT), SYS_socket, {os::int_is(0, AF_VSOCK)});
  // A listener that the sandbox installed would get the calls in place of the worker's.
  filter.add(SCMP_ACT_ERRNO(EPERM), SYS_seccomp,
             {os::bits_are(1, SECCOMP_FILTER_FLAG_NEW_LISTENER, SECCOMP_FILTER_FLAG_NEW_LISTENER)});
  // Ways to type into the terminal that the sandbox was started from.
  for (const uint64_t request : {uint64_t{TIOCSTI}, uint64_t{TIOCLINUX}}) {
    filter.add(SCMP_ACT_ERRNO(EPERM), SYS_ioctl, {os::int_is(1, request)});
  }
  return filter.program();
}

}  // namespace devgate::launch
