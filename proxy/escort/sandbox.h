// The tasks that the escort may act on.
#pragma once

#include <mutex>
#include <optional>

#include "proxy/escort/task.h"

namespace devgate::escort {

// A user other than the broker's, who names the init and so is not trusted to name it rightly.
struct Owner {
  uid_t user = 0;
  gid_t group = 0;
};

// EPERM if there is an owner, and the task has an id or a right that the owner lacks.
SysResult<> check_owner(const Task& task, const Credentials& credentials,
                        const std::optional<Owner>& owner);

// Its members are in one pid namespace, and under a filter. An operator who enters that namespace
// as root is not among them.
class Sandbox {
 public:
  enum class Kind : uint8_t {
    kLaunched,   // its members have init's user ids
    kContainer,  // they may have any, but no capability that the container was not given
  };

  SysResult<> adopt(Task init, Kind kind, const std::optional<Owner>& owner);

  // A process has brought a listener. EPERM unless this is a container.
  SysResult<> admit_entrant();

  SysResult<Task> member(pid_t id) const;

 private:
  struct Adopted {
    Task init;
    UniqueFd namespace_file;  // keeps the namespace's number from being reused
    FileId pid_namespace;
    Kind kind;
    std::optional<Owner> owner;
    Credentials::Ids users;
    std::optional<uint64_t> capabilities;  // of a container, from its first entrant on

    bool includes(const Credentials& task) const;
  };

  mutable std::mutex mutex_;
  std::optional<Adopted> adopted_;
};

}  // namespace devgate::escort
