// The kernel files a waiter on a process-shared futex under the memory behind the futex. Once other
// memory is mapped there, no wake-up finds that waiter until it has started its call again.
#pragma once

#include <span>
#include <vector>

#include "policy/extent.h"
#include "proxy/escort/task.h"

namespace devgate::escort {

// The threads of the task's process that may be waiting on such a futex in one of the ranges.
SysResult<std::vector<pid_t>> shared_futex_waiters(const Task& task,
                                                   std::span<const Extent> ranges);

}  // namespace devgate::escort
