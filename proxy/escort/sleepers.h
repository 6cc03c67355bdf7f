// Finds the threads of a task's process by the system call that they sleep in.
#pragma once

#include <span>
#include <vector>

#include "policy/extent.h"
#include "proxy/escort/task.h"

namespace devgate::escort {

// The kernel files a waiter on a process-shared futex under the memory behind the futex. Once other
// memory is mapped there, no wake-up finds that waiter until it has started its call again.
SysResult<std::vector<pid_t>> shared_futex_waiters(const Task& task,
                                                   std::span<const Extent> ranges);

// Whether it is a madvise that drops pages. userfaultfd reports those, and makes them wait.
bool is_discard(const stub::Call& call);
// Those that are running count too, since the release of one discard wakes all that wait.
SysResult<std::vector<pid_t>> discarding_threads(const Task& task);

}  // namespace devgate::escort
