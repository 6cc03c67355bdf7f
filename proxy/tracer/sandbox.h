// The tasks that the tracer acts on. The kernel lets it name only those of its own pid namespace.
#pragma once

#include <mutex>
#include <optional>

#include "proxy/os/task.h"

namespace devgate::tracer {

// A sandbox's members are the tasks under a seccomp filter. An operator who enters its pid
// namespace as root is not a member.
class Sandbox {
 public:
  enum class Kind : uint8_t {
    kLaunched,   // its members have init's user ids
    kContainer,  // they may have any, but no capability that the container was not given
  };

  Sandbox(Kind kind, os::Task init);

  // Call this when a process started by the runtime sends a listener. EPERM unless this is a
  // container.
  SysResult<> admit_exec_process();

  SysResult<os::Task> member(pid_t id) const;

 private:
  Kind kind_;
  os::Task init_;
  SysResult<os::FileId> pid_namespace_;
  SysResult<os::Credentials> at_start_;  // init's credentials
  mutable std::mutex mutex_;
  std::optional<uint64_t> capabilities_;  // a container's, set at its first exec process
};

}  // namespace devgate::tracer
