// By the time that a close returns, the process's POSIX locks on the node must be gone, and so must
// the file from any epoll set if this was its last descriptor.
#pragma once

namespace devgate::preload {

// From now on, closing a proxy descriptor waits for the worker. That matters only to a process that
// has a device in an epoll set, or a POSIX lock on one.
void start_following_closes();

// Lives across a call that closes `descriptor`. It is signal-safe, and keeps errno.
class FollowedClose {
 public:
  explicit FollowedClose(int descriptor);
  FollowedClose(const FollowedClose&) = delete;
  FollowedClose& operator=(const FollowedClose&) = delete;
  ~FollowedClose();

 private:
  bool is_device_;
};

}  // namespace devgate::preload
