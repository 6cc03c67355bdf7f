#include "client/preload/proxy_fd.h"

#include <sys/syscall.h>

namespace devgate::preload {

ProxyFd ProxyFd::of(int descriptor) {
  struct stat status{};
  if (raw_call(SYS_fstat, descriptor, &status) != 0 || !is_proxy_mode(status.st_mode)) return {};
  return {status.st_ino, status.st_mode == (S_IFSOCK | kPolledProxyFdMode)};
}

long forward(long number, int descriptor, uint64_t a, uint64_t b, uint64_t c) {
  volatile uint8_t interrupted = 0;
  for (;;) {
    const long result = raw_call(SYS_ioctl, descriptor, kForwardRequest | (as_word(number) << 32),
                                 a, b, c, &interrupted);
    if (result != -EINTR || interrupted != 0) return result;
  }
}

long forward_and_wait(long number, int descriptor, uint64_t a, uint64_t b, uint64_t c) {
  return as_cancellation_point([&] { return forward(number, descriptor, a, b, c); });
}

long device_flags(int descriptor) {
  const long flags = forward(SYS_fcntl, descriptor, F_GETFL);
  if (flags < 0) return flags;
  return (flags & ~O_NONBLOCK) | (raw_call(SYS_fcntl, descriptor, F_GETFL) & O_NONBLOCK);
}

long set_device_flags(int descriptor, uint64_t flags) {
  const long result = forward(SYS_fcntl, descriptor, F_SETFL, flags);
  return result < 0 ? result : raw_call(SYS_fcntl, descriptor, F_SETFL, flags & O_NONBLOCK);
}

std::optional<Description> describe(uint64_t device, uint64_t inode) {
  Description description{};
  if (forward(SYS_fstat, -1, device, inode, as_word(&description)) != 0) return std::nullopt;
  return description;
}

}  // namespace devgate::preload
