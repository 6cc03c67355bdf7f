// A proxy descriptor's flags and locks are kept by the worker. Its socket would accept them, to no
// effect.
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>

#include "client/preload/proxy_fd.h"

namespace devgate::preload {
namespace {

std::atomic<bool> follows_closes;

bool is_lock_command(int command) {
  return command == F_GETLK || command == F_SETLK || command == F_SETLKW ||
         command == F_OFD_GETLK || command == F_OFD_SETLK || command == F_OFD_SETLKW;
}

long control(int descriptor, int command, uint64_t argument) {
  if ((command == F_SETFL || is_lock_command(command)) && is_proxy_fd(descriptor)) {
    if (command == F_SETLK || command == F_SETLKW) start_following_closes();
    const bool waits = command == F_SETLKW || command == F_OFD_SETLKW;
    return (waits ? forward_and_wait : forward)(SYS_fcntl, descriptor, as_word(command), argument,
                                                0);
  }
  const long result = call_libc(next::fcntl, SYS_fcntl, descriptor, command, argument);
  if (command == F_GETFL && (result & (O_ACCMODE | kOpenedByPath)) == O_RDWR &&
      is_proxy_fd(descriptor))
    return forward(SYS_fcntl, descriptor, F_GETFL);
  return result;
}

}  // namespace

void start_following_closes() { follows_closes = true; }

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
          : raw_call(SYS_flock, descriptor, operation, 0, 0, 0, kUntrappedFlock));
}

int own_lockf(int descriptor, int command, off_t length) DEVGATE_AS("lockf");
int own_lockf(int descriptor, int command, off_t length) {
  if (!is_proxy_fd(descriptor)) return next::lockf.get()(descriptor, command, length);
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

// By the time that close returns, the process's POSIX locks on the node must be gone, and so must
// the file from any epoll set if this was its last descriptor.
int own_close(int descriptor) DEVGATE_AS("close");
int own_close(int descriptor) {
  const bool is_followed =
      follows_closes.load(std::memory_order_relaxed) && is_proxy_fd(descriptor);
  const struct flock all{.l_type = F_UNLCK};
  if (is_followed) forward(SYS_fcntl, descriptor, F_SETLK, as_word(&all));
  const long result = call_libc(next::close, SYS_close, descriptor);
  if (is_followed) forward(SYS_close, -1);
  return as_libc_result<int>(result);
}

}  // extern "C"
}  // namespace devgate::preload
