#include "proxy/escort/task.h"

#include <charconv>
#include <string>

namespace devgate::escort {
namespace {

// The kernel escapes newlines in a task's name, so a task cannot forge a line.
std::string_view field(std::string_view status, std::string_view key) {
  const std::string heading = "\n" + std::string(key) + ":\t";
  const size_t at = status.find(heading);
  return at == std::string_view::npos ? "" : status.substr(at + heading.size());
}

template <class T>
SysResult<T> leading_number(std::string_view text, int base) {
  T number = 0;
  if (std::from_chars(text.begin(), text.end(), number, base).ec != std::errc{}) return fail(ESRCH);
  return number;
}

}  // namespace

SysResult<Task> Task::open(pid_t id) {
  UniqueFd folder = TRY(open_file("/proc/" + std::to_string(id), O_PATH | O_DIRECTORY));
  return Task(id, std::move(folder));
}

SysResult<FileId> Task::pid_namespace() const { return id_of(TRY(status_at(folder(), "ns/pid"))); }

SysResult<std::string> Task::user_ids() const {
  const std::string status = TRY(read_file(folder(), "status"));
  const std::string_view ids = field(status, "Uid");
  return std::string(ids.substr(0, ids.find('\n')));
}

SysResult<pid_t> Task::related(std::string_view key) const {
  const std::string status = TRY(read_file(folder(), "status"));
  return leading_number<pid_t>(field(status, key), 10);
}

SysResult<bool> Task::has_pending_signal() const {
  const std::string status = TRY(read_file(folder(), "status"));
  const auto set = [&](std::string_view key) {
    return leading_number<uint64_t>(field(status, key), 16);
  };
  return ((TRY(set("SigPnd")) | TRY(set("ShdPnd"))) & ~TRY(set("SigBlk"))) != 0;
}

char Task::state() const {
  const std::string status = read_file(folder(), "status").value_or("");
  const std::string_view state = field(status, "State");
  return state.empty() ? 'X' : state.front();
}

SysResult<std::vector<pid_t>> Task::threads() const {
  std::vector<pid_t> ids;
  for (const std::string& name : TRY(list_folder(folder(), "task"))) {
    ids.push_back(TRY(leading_number<pid_t>(name, 10)));
  }
  return ids;
}

SysResult<> Sandbox::adopt(const Task& init) {
  UniqueFd file = TRY(open_at(init.folder(), "ns/pid", O_RDONLY));
  const FileId id = id_of(TRY(status_of(file.get())));
  if (id == TRY(TRY(Task::open(::getpid())).pid_namespace())) return fail(EPERM);
  const std::scoped_lock lock(mutex_);
  if (namespace_) return fail(EBUSY);
  user_ids_ = TRY(init.user_ids());
  namespace_file_ = std::move(file);
  namespace_ = id;
  return {};
}

SysResult<Task> Sandbox::member(pid_t id) const {
  Task task = TRY(Task::open(id));
  const FileId found = TRY(task.pid_namespace());
  const std::string user_ids = TRY(task.user_ids());
  const std::scoped_lock lock(mutex_);
  if (namespace_ != found || user_ids_ != user_ids) return fail(EPERM);
  return task;
}

}  // namespace devgate::escort
