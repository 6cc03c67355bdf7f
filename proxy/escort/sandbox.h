// The tasks that the tracer acts on. The kernel lets it name only those of its own pid namespace.
#pragma once

#include <mutex>
#include <optional>

#include "proxy/escort/task.h"

namespace devgate::escort {

// Its members are under a filter. An operator who enters its pid namespace as root is not among
// them.
class Sandbox {
 public:
  enum class Kind : uint8_t {
    kLaunched,   // its members have init's user ids
    kContainer,  // they may have any, but no capability that the container was not given
  };

  Sandbox(Kind kind, Task init);

  // A process has brought a listener. EPERM unless this is a container.
  SysResult<> admit_entrant();

  SysResult<Task> member(pid_t id) const;

 private:
  Kind kind_;
  Task init_;
  SysResult<FileId> pid_namespace_;
  SysResult<Credentials> at_start_;  // init's
  mutable std::mutex mutex_;
  std::optional<uint64_t> capabilities_;  // of a container, from its first entrant on
};

}  // namespace devgate::escort
