// Each way to make a process.
#pragma once

#include <functional>

#include "tests/programs/workloads/workload.h"

namespace sequences {

// What a child does before it exits. It must not allocate.
using ChildWork = std::function<void()>;

// Each gives the child's pid, or -1.
using Starter = pid_t (*)(const ChildWork&);

// The child has a copy of the memory.
pid_t ByFork(const ChildWork& work);
pid_t ByForkWithoutHandlers(const ChildWork& work);
pid_t ByCloneOnNewStack(const ChildWork& work);
pid_t BySysFork(const ChildWork& work);
pid_t BySysClone(const ChildWork& work);
pid_t BySysClone3(const ChildWork& work);

// The child shares the memory, and has finished with it when these return.
pid_t ByVfork(const ChildWork& work);
pid_t ByCloneSharingMemory(const ChildWork& work);
pid_t BySpawn(const ChildWork& ignored);

}  // namespace sequences
