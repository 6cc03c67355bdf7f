// The tasks that the tracer acts on. The kernel lets it name only those of its own pid namespace.
#pragma once

#include <mutex>
#include <optional>

#include "proxy/escort/task.h"

namespace devgate::escort {

// A sandbox's members are the tasks under a seccomp filter. An operator who enters its pid
// namespace as root is not a member.
class Sandbox {
 public:
  enum class Kind : uint8_t {
    kLaunched,   // its members have init's user ids
    kContainer,  // they may have any, but no capability that the container was not given
  };

  Sandbox(Kind kind, Task init);

  // Call this when a process started by the runtime sends a listener. EPERM unless this is a
  // container.
  SysResult<> admit_entrant();

  SysResult<Task> member(pid_t id) const;

 private:
  Kind kind_;
  Task init_;
  SysResult<FileId> pid_namespace_;
  SysResult<Credentials> at_start_;  // init's credentials
  mutable std::mutex mutex_;
  std::optional<uint64_t> capabilities_;  // a container's, set at its first exec process
};

}  // namespace devgate::escort
