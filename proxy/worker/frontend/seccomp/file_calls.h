// The calls on a proxy descriptor other than ioctl and mmap. Most are forwarded by the preload
// library, as proto/trapped.h describes.
#pragma once

#include <array>
#include <optional>

#include "proto/trapped.h"
#include "proxy/worker/frontend/seccomp/task_caller.h"
#include "proxy/worker/gate/gate.h"

namespace devgate::frontend {

struct FileCall {
  int number = 0;  // of the system call
  int descriptor = -1;
  std::array<uint64_t, 3> args{};  // those after the descriptor
  uint64_t interrupted = 0;        // the address of the caller's flag, if it has one

  // Returns nothing unless the call is forwarded, or is a trapped lock.
  static std::optional<FileCall> in(const os::Notification& trapped);
};

// Gives a file the O_NONBLOCK of its proxy descriptor, before a call that may sleep. A program
// without the preload library sets that flag on the socket alone.
void follow_nonblocking(bool nonblocking, const gate::FileRef& file, gate::Gate& gate,
                        gate::Caller& caller);

// Returns nothing unless the call reaches a driver, and so has to pass the gate.
std::optional<gate::Request> request_for(const FileCall& call, const gate::FileRef& file);

// Serves the calls that request_for leaves.
SysResult<int64_t> serve_without_gate(const FileCall& call, gate::OpenFile& file,
                                      const gate::Gate& gate, const task::TrappedCall& trapped,
                                      TaskCaller& caller);

Description describe_node(const drivers::DeviceNode& node, os::FileId placeholder);
// For a file that an ioctl returned.
Description describe_returned(const gate::OpenFile& file);

}  // namespace devgate::frontend
