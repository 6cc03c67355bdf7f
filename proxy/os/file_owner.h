// The task that an open file names as its owner. The kernel gives each reader that task's id in the
// reader's own pid namespace, so two processes that share the file can tell each other of a task.
// Unlike a pidfd, this works for any thread on every kernel.
#pragma once

#include <fcntl.h>

#include "proxy/os/fd.h"

namespace devgate::os {

// If there is no such task, the file is left with no owner.
inline void set_owner(int file, pid_t task) {
  f_owner_ex owner{F_OWNER_TID, task};
  if (::fcntl(file, F_SETOWN_EX, &owner) == 0) return;
  owner.pid = 0;
  ::fcntl(file, F_SETOWN_EX, &owner);
}

// Gives 0 if the file has no owner, or the owner has exited or is outside this pid namespace.
inline pid_t owner_of(int file) {
  f_owner_ex owner{};
  return ::fcntl(file, F_GETOWN_EX, &owner) == 0 ? owner.pid : 0;
}

}  // namespace devgate::os
