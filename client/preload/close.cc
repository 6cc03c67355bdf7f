#include "client/preload/close.h"

#include <fcntl.h>
#include <sys/syscall.h>

#include <atomic>

#include "client/preload/proxy_fd.h"

namespace devgate::preload {
namespace {

std::atomic<bool> follows_closes;

// Returns the descriptor that a dup3 would close, or -1.
int replaced_by_dup(int from, int to, int flags) {
  const bool replaces = follows_closes && from != to && (flags & ~O_CLOEXEC) == 0 &&
                        raw_call(SYS_fcntl, from, F_GETFD) >= 0;
  return replaces ? to : -1;
}

}  // namespace

void start_following_closes() { follows_closes = true; }

FollowedClose::FollowedClose(int descriptor)
    : is_device_(follows_closes && is_proxy_fd(descriptor)) {
  const struct flock all{.l_type = F_UNLCK};
  if (is_device_) forward(SYS_fcntl, descriptor, F_SETLK, as_word(&all));
}

FollowedClose::~FollowedClose() {
  if (is_device_) forward(SYS_close, -1);
}

extern "C" {

int own_close(int descriptor) DEVGATE_AS("close");
int own_close(int descriptor) {
  const FollowedClose followed(descriptor);
  return as_libc_result<int>(call_libc(next::close, SYS_close, descriptor));
}

int own_dup2(int from, int to) DEVGATE_AS("dup2");
int own_dup2(int from, int to) {
  const FollowedClose followed(replaced_by_dup(from, to, 0));
  return as_libc_result<int>(call_libc(next::dup2, SYS_dup2, from, to));
}

int own_dup3(int from, int to, int flags) DEVGATE_AS("dup3");
int own_dup3(int from, int to, int flags) {
  const FollowedClose followed(replaced_by_dup(from, to, flags));
  return as_libc_result<int>(call_libc(next::dup3, SYS_dup3, from, to, flags));
}

}  // extern "C"
}  // namespace devgate::preload
