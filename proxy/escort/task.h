// A task of the sandbox, by its folder in /proc, which names that task even if its id is reused.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <mutex>
#include <optional>
#include <string_view>

#include "proxy/os/files.h"

namespace devgate::escort {

class Task {
 public:
  static SysResult<Task> open(pid_t id);

  pid_t id() const { return id_; }
  int folder() const { return folder_.get(); }

  SysResult<FileId> pid_namespace() const;
  SysResult<std::string> user_ids() const;
  SysResult<pid_t> process() const { return related("Tgid"); }
  SysResult<pid_t> parent() const { return related("PPid"); }
  SysResult<bool> has_pending_signal() const;
  char state() const;  // as in ps; 'X' once it is gone
  SysResult<std::vector<pid_t>> threads() const;
  SysResult<UniqueFd> memory() const { return open_at(folder(), "mem", O_RDWR); }
  SysResult<UniqueFd> maps() const { return open_at(folder(), "maps", O_RDONLY); }

 private:
  Task(pid_t id, UniqueFd folder) : id_(id), folder_(std::move(folder)) {}
  SysResult<pid_t> related(std::string_view key) const;

  pid_t id_;
  UniqueFd folder_;
};

// The tasks that the escort may act on: those of one user in one pid namespace, once a launcher has
// named its init. An operator who enters that namespace as root is not among them.
class Sandbox {
 public:
  SysResult<> adopt(const Task& init);
  SysResult<Task> member(pid_t id) const;

 private:
  mutable std::mutex mutex_;
  UniqueFd namespace_file_;  // keeps the namespace's number from being reused
  std::optional<FileId> namespace_;
  std::string user_ids_;
};

}  // namespace devgate::escort
