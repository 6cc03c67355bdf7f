// Adopted memory is a shared mapping that has to go on behaving as private memory.
#pragma once

#include "policy/extent.h"
#include "proxy/escort/task.h"
#include "proxy/escort/tracee.h"

namespace devgate::escort {

// Makes fork, madvise and mremap stop for the escort, in the helper's process and its descendants.
SysResult<> watch_memory_calls(Injector& helper);

// Handles such a stop, and resumes the task. `has_adopted` is false if its process has none.
void serve_memory_call(const Tracee& tracee, const Task& task, bool has_adopted);

}  // namespace devgate::escort
