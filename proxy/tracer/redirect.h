// Sends a stopped task into the stub, as the preload library's hooks do in a dynamic program.
#pragma once

#include "proxy/tracer/tracee.h"

namespace devgate::tracer {

// Where a process has the stub.
struct StubLocation {
  uint64_t code = 0;
  uint64_t pages = 0;

  bool contains(uint64_t rip) const { return rip - code < stub::code().size(); }
};

// Maps a stub into the process of a task that is stopped just after a system call.
SysResult<StubLocation> inject_stub(const Tracee& task, int memory);

// Runs the stub in place of the system call that the task is stopped in. A failure changes nothing.
// It fails while the task's stack is being adopted.
SysResult<> redirect_to_stub(const Tracee& task, int memory, StubLocation stub);

}  // namespace devgate::tracer
