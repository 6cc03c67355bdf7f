#include "client/preload/interruptions.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>

#include "client/preload/call_site.h"
#include "client/preload/proxy_fd.h"
#include "policy/base/trapped_offset.h"
#include "proto/trapped.h"

namespace devgate::preload {
namespace {

// A pipe that is reached through /dev/fd looks like a FIFO, but opening it never waits.
bool is_named_fifo(uint64_t dir, uint64_t path) {
  struct stat status{};
  if (::syscall(SYS_newfstatat, dir, path, &status, 0L) != 0 || !S_ISFIFO(status.st_mode))
    return false;
  struct statfs filesystem{};
  return ::syscall(SYS_statfs, path, &filesystem) != 0 || filesystem.f_type != PIPEFS_MAGIC;
}

bool is_stray_for_open(uint64_t dir, uint64_t path, uint64_t flags) {
  if ((flags & (O_CREAT | O_DIRECTORY | O_PATH | kUntrappedOpen)) != 0)
    return false;  // these are never trapped
  // Opening one end of a FIFO does wait, and programs use a signal to end that wait.
  return (flags & (O_RDWR | O_NONBLOCK)) != 0 || !is_named_fifo(dir, path);
}

bool is_lock_that_never_waits(int command) {
  return command == F_GETLK || command == F_SETLK || command == F_OFD_GETLK ||
         command == F_OFD_SETLK;
}

bool is_stray(const stub::Call& call) {
  const auto& arguments = call.args;
  switch (call.number) {
    case SYS_open:
      return is_stray_for_open(static_cast<uint64_t>(AT_FDCWD), arguments[0], arguments[1]);
    case SYS_openat:
      return is_stray_for_open(arguments[0], arguments[1], arguments[2]);
    case SYS_flock:
      return (arguments[1] & (LOCK_NB | LOCK_UN)) != 0;
    case SYS_fcntl:
      return is_lock_that_never_waits(static_cast<int>(arguments[1]));
    case SYS_mmap:
      return could_map_device(arguments[3], arguments[5]);
    case SYS_pread64:
    case SYS_pwrite64:
      return arguments[3] >= kFirstTrappedOffset;
    case SYS_ioctl:  // only the worker knows whether a device's ioctl may sleep
      return !is_everyday_ioctl_type(_IOC_TYPE(arguments[1])) &&
             static_cast<uint32_t>(arguments[1]) != kForwardRequest &&
             !is_proxy_fd(static_cast<int>(arguments[0]));
    default:
      return false;
  }
}

}  // namespace

bool is_eintr_stray(const stub::Call& call) {
  const int errno_before = errno;
  const bool stray = is_stray(call);
  errno = errno_before;
  return stray;
}

void restart_if_stray(ucontext_t& context) {
  auto& registers = context.uc_mcontext.gregs;
  // The `syscall` instruction leaves its return address in rcx.
  if (registers[REG_RAX] != -EINTR || registers[REG_RCX] != registers[REG_RIP]) return;
  const int errno_before = errno;
  if (const auto call = call_just_made(context.uc_mcontext); call && is_stray(*call)) {
    registers[REG_RAX] = call->number;
    registers[REG_RIP] -= kSyscallLength;
  }
  errno = errno_before;
}

}  // namespace devgate::preload
