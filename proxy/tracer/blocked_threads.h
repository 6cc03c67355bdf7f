// Finds the threads of a task's process by the system call that they sleep in.
#pragma once

#include <span>
#include <vector>

#include "policy/base/extent.h"
#include "proxy/os/task.h"

namespace devgate::tracer {

// The kernel keys a process-shared futex by the memory behind it. Once other memory is mapped
// there, a waiter misses every wake-up until it restarts its call.
SysResult<std::vector<pid_t>> shared_futex_waiters(const os::Task& task,
                                                   std::span<const Extent> ranges);

// Whether `call` is a madvise that drops pages. userfaultfd reports those, and makes them wait.
bool is_discard(const stub::Call& call);
// Running threads are included, since releasing one discard wakes all that wait.
SysResult<std::vector<pid_t>> discarding_threads(const os::Task& task);

}  // namespace devgate::tracer
