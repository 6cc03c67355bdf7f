// A proxy descriptor's flags and locks are kept by the worker, since its socket has no driver.
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>

#include "client/preload/close.h"
#include "client/preload/proxy_fd.h"

namespace devgate::preload {
namespace {

long lock_record(int descriptor, int command, uint64_t lock) {
  const bool is_device = is_proxy_fd(descriptor);
  if (is_device && (command == F_SETLK || command == F_SETLKW)) start_following_closes();
  const auto call = [&] {
    return is_device ? forward(SYS_fcntl, descriptor, as_word(command), lock)
                     : raw_call(SYS_fcntl, descriptor, command, lock, 0, 0, kUntrappedLock);
  };
  return command == F_SETLKW || command == F_OFD_SETLKW ? as_cancellation_point(call) : call();
}

long control(int descriptor, int command, uint64_t argument) {
  if (std::ranges::count(kLockCommands, command) != 0)
    return lock_record(descriptor, command, argument);
  if (command == F_SETFL && is_proxy_fd(descriptor)) return set_device_flags(descriptor, argument);
  const long result = call_libc(next::fcntl, SYS_fcntl, descriptor, command, argument);
  if (command == F_GETFL && (result & (O_ACCMODE | kOpenedByPath)) == O_RDWR &&
      is_proxy_fd(descriptor))
    return device_flags(descriptor);
  return result;
}

}  // namespace

extern "C" {

int own_fcntl(int descriptor, int command, uint64_t argument) DEVGATE_AS("fcntl");
int own_fcntl(int descriptor, int command, uint64_t argument) {
  // Its result for a process group is negative, like an errno.
  if (command == F_GETOWN) return next::fcntl.get()(descriptor, command);
  return as_libc_result<int>(control(descriptor, command, argument));
}

int own_flock(int descriptor, int operation) DEVGATE_AS("flock");
int own_flock(int descriptor, int operation) {
  return as_libc_result<int>(
      is_proxy_fd(descriptor)
          ? forward(SYS_flock, descriptor, as_word(operation))
          : raw_call(SYS_flock, descriptor, operation, 0, 0, 0, kUntrappedLock));
}

int own_lockf(int descriptor, int command, off_t length) DEVGATE_AS("lockf");
int own_lockf(int descriptor, int command, off_t length) {
  struct flock lock{.l_type = F_WRLCK, .l_whence = SEEK_CUR, .l_len = length};
  switch (command) {
    case F_LOCK:
      return own_fcntl(descriptor, F_SETLKW, as_word(&lock));
    case F_ULOCK:
      lock.l_type = F_UNLCK;
      [[fallthrough]];
    case F_TLOCK:
      return own_fcntl(descriptor, F_SETLK, as_word(&lock));
    case F_TEST:
      lock.l_type = F_RDLCK;
      if (own_fcntl(descriptor, F_GETLK, as_word(&lock)) != 0) return -1;
      return as_libc_result<int>(lock.l_type == F_UNLCK ? 0 : -EACCES);
    default:
      return as_libc_result<int>(-EINVAL);
  }
}

}  // extern "C"
}  // namespace devgate::preload
