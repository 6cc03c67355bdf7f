// Recognises proxy descriptors, and forwards calls on them to the worker. All of this is
// signal-safe, and keeps errno.
#pragma once

#include <sys/stat.h>

#include <optional>

#include "client/preload/raw_call.h"
#include "proto/trapped.h"

namespace devgate::preload {

constexpr bool is_proxy_mode(mode_t mode) {
  return mode == (S_IFSOCK | kProxyFdMode) || mode == (S_IFSOCK | kPolledProxyFdMode);
}

struct ProxyFd {
  uint64_t inode = 0;  // 0 if the descriptor is anything else
  bool is_polled = false;

  static ProxyFd of(int descriptor);
};

inline uint64_t proxy_fd_inode(int descriptor) { return ProxyFd::of(descriptor).inode; }
inline bool is_proxy_fd(int descriptor) { return proxy_fd_inode(descriptor) != 0; }

// These return as a raw call does. The second is a cancellation point.
long forward(long number, int descriptor, uint64_t a = 0, uint64_t b = 0, uint64_t c = 0);
long forward_and_wait(long number, int descriptor, uint64_t a, uint64_t b, uint64_t c = 0);
// As F_GETFL and F_SETFL.
long device_flags(int descriptor);
long set_device_flags(int descriptor, uint64_t flags);

// Returns nothing unless the file is a placeholder node or, with `device` 0, a proxy descriptor.
std::optional<Description> describe(uint64_t device, uint64_t inode);

}  // namespace devgate::preload
