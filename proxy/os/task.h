// A task of the sandbox, by its directory in /proc, which names that task even if its id is reused.
#pragma once

#include <sys/types.h>

#include <array>
#include <cstdint>
#include <string_view>

#include "proto/stub.h"
#include "proxy/os/files.h"

namespace devgate::os {

struct Credentials {
  using Ids = std::array<uint32_t, 4>;  // real, effective, saved and file system

  pid_t process = 0;
  Ids users{};
  Ids groups{};
  uint64_t permitted = 0;  // capabilities
  uint64_t bounding = 0;
  bool filtered = false;  // it has a seccomp filter, and no_new_privs

  bool are_all(uid_t user, gid_t group) const;
};

class Task {
 public:
  static SysResult<Task> open(pid_t id);

  pid_t id() const { return id_; }
  int dir() const { return dir_.get(); }

  SysResult<FileId> pid_namespace() const;
  SysResult<bool> is_init() const;  // of its pid namespace
  SysResult<Credentials> credentials() const;
  SysResult<uid_t> user_namespace_owner() const;
  SysResult<pid_t> process() const { return related("Tgid"); }
  SysResult<pid_t> parent() const { return related("PPid"); }
  SysResult<pid_t> tracer() const { return related("TracerPid"); }
  SysResult<bool> has_pending_signal() const;
  SysResult<uint64_t> ignored_signals() const;  // as a mask
  char state() const;                           // as in ps; 'X' once it is gone
  SysResult<std::vector<pid_t>> threads() const;
  // The call that a thread of the same process sleeps in. EAGAIN if that thread is running.
  SysResult<stub::Call> blocked_call_of(pid_t thread) const;
  SysResult<UniqueFd> descriptor(int number) const;  // a copy
  SysResult<int> flags_of(int descriptor) const;     // as F_GETFL gives them, and O_CLOEXEC
  SysResult<bool> has_direct_descriptor() const;     // one with O_DIRECT
  SysResult<UniqueFd> memory() const { return open_at(dir(), "mem", O_RDWR); }
  SysResult<UniqueFd> maps() const { return open_at(dir(), "maps", O_RDONLY); }

 private:
  Task(pid_t id, UniqueFd dir) : id_(id), dir_(std::move(dir)) {}
  SysResult<pid_t> related(std::string_view key) const;

  pid_t id_;
  UniqueFd dir_;
};

}  // namespace devgate::os
