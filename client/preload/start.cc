#include "client/preload/next.h"

namespace devgate::preload {

// AddressSanitizer refuses to start behind a preloaded library unless it has this option.
const char* asan_options() DEVGATE_AS("__asan_default_options");
const char* asan_options() { return "verify_asan_link_order=0"; }

namespace {

// Looks up every symbol at start-up, so that a signal handler never has to.
[[gnu::constructor]] void look_up_everything() {
  [](auto&... all) {
    (all.get(), ...);
  }(next::ioctl, next::fopen, next::openat, next::pread, next::pwrite, next::mmap, next::munmap,
    next::mremap, next::sigaction, next::sigprocmask, next::pthread_sigmask, next::poll,
    next::ppoll, next::select, next::pselect, next::epoll_ctl, next::epoll_wait, next::epoll_pwait,
    next::epoll_pwait2, next::freopen, next::close, next::dup2, next::dup3, next::fcntl, next::stat,
    next::lstat, next::readlink, next::fstat, next::fstatat, next::statx, next::readlinkat,
    next::read, next::write, next::readv, next::writev, next::preadv2, next::pwritev2, next::lseek,
    next::fsync, next::fdatasync);
}

}  // namespace
}  // namespace devgate::preload
