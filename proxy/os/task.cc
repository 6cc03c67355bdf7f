#include "proxy/os/task.h"

#include <linux/nsfs.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <string>

#include "policy/base/number.h"
#include "proxy/os/process.h"

namespace devgate::os {
namespace {

// The kernel escapes newlines in a task's name, so a task cannot forge a line.
std::string_view field(std::string_view status, std::string_view key) {
  const std::string heading = "\n" + std::string(key) + ":\t";
  const size_t at = status.find(heading);
  return at == std::string_view::npos ? "" : status.substr(at + heading.size());
}

template <class T>
SysResult<T> number_in(std::string_view text, int base) {
  const auto number = leading_number<T>(text, base);
  if (!number) return fail(ESRCH);
  return *number;
}

SysResult<Credentials::Ids> leading_ids(std::string_view text) {
  Credentials::Ids ids{};
  for (uint32_t& id : ids) {
    id = TRY(number_in<uint32_t>(text, 10));
    text.remove_prefix(text.find('\t') + 1);
  }
  return ids;
}

}  // namespace

bool Credentials::are_all(uid_t user, gid_t group) const {
  return users == Ids{user, user, user, user} && groups == Ids{group, group, group, group};
}

SysResult<Task> Task::open(pid_t id) {
  if (id <= 0) return fail(ESRCH);
  UniqueFd dir = TRY(open_file("/proc/" + std::to_string(id), O_PATH | O_DIRECTORY));
  return Task(id, std::move(dir));
}

SysResult<FileId> Task::pid_namespace() const { return id_of(TRY(status_at(dir(), "ns/pid"))); }

SysResult<bool> Task::is_init() const {
  const std::string status = TRY(read_file(dir(), "status"));
  const std::string_view ids = field(status, "NSpid");  // the innermost comes last
  return ids.substr(0, ids.find('\n')).ends_with("\t1");
}

SysResult<Credentials> Task::credentials() const {
  const std::string status = TRY(read_file(dir(), "status"));
  Credentials found;
  found.process = TRY(number_in<pid_t>(field(status, "Tgid"), 10));
  found.users = TRY(leading_ids(field(status, "Uid")));
  found.groups = TRY(leading_ids(field(status, "Gid")));
  found.permitted = TRY(number_in<uint64_t>(field(status, "CapPrm"), 16));
  found.bounding = TRY(number_in<uint64_t>(field(status, "CapBnd"), 16));
  found.filtered =
      field(status, "NoNewPrivs").starts_with('1') && field(status, "Seccomp").starts_with('2');
  return found;
}

SysResult<uid_t> Task::user_namespace_owner() const {
  const UniqueFd file = TRY(open_at(dir(), "ns/user", O_RDONLY));
  uid_t owner = 0;
  TRY(sys(::ioctl(file.get(), NS_GET_OWNER_UID, &owner)));
  return owner;
}

SysResult<pid_t> Task::related(std::string_view key) const {
  const std::string status = TRY(read_file(dir(), "status"));
  return number_in<pid_t>(field(status, key), 10);
}

SysResult<bool> Task::has_pending_signal() const {
  const std::string status = TRY(read_file(dir(), "status"));
  const auto set = [&](std::string_view key) {
    return number_in<uint64_t>(field(status, key), 16);
  };
  return ((TRY(set("SigPnd")) | TRY(set("ShdPnd"))) & ~TRY(set("SigBlk"))) != 0;
}

SysResult<uint64_t> Task::ignored_signals() const {
  const std::string status = TRY(read_file(dir(), "status"));
  const uint64_t caught = TRY(number_in<uint64_t>(field(status, "SigCgt"), 16));
  return (TRY(number_in<uint64_t>(field(status, "SigIgn"), 16)) | stub::kIgnoredByDefault) &
         ~caught;
}

SysResult<UniqueFd> Task::descriptor(int number) const {
  const UniqueFd pidfd = TRY(open_pidfd(TRY(process())));
  TRY(pid_namespace());  // the task still lives, so the pidfd refers to its process
  UniqueFd copy = TRY(fetch_descriptor(pidfd.get(), number));
  if ((TRY(sys(::fcntl(copy.get(), F_GETFL))) & O_PATH) != 0) return fail(EBADF);
  return copy;
}

SysResult<int> Task::flags_of(int descriptor) const {
  const std::string info = TRY(read_file(dir(), "fdinfo/" + std::to_string(descriptor)));
  return number_in<int>(field(info, "flags"), 8);
}

SysResult<bool> Task::has_direct_descriptor() const {
  return std::ranges::any_of(TRY(list_dir(dir(), "fdinfo")), [&](const std::string& number) {
    return (flags_of(number_in<int>(number, 10).value_or(-1)).value_or(0) & O_DIRECT) != 0;
  });
}

char Task::state() const {
  const std::string status = read_file(dir(), "status").value_or("");
  const std::string_view state = field(status, "State");
  return state.empty() ? 'X' : state.front();
}

SysResult<std::vector<pid_t>> Task::threads() const {
  std::vector<pid_t> ids;
  for (const std::string& name : TRY(list_dir(dir(), "task"))) {
    ids.push_back(TRY(number_in<pid_t>(name, 10)));
  }
  return ids;
}

SysResult<stub::Call> Task::blocked_call_of(pid_t thread) const {
  const std::string line = TRY(read_file(dir(), "task/" + std::to_string(thread) + "/syscall"));
  if (line.starts_with("running")) return fail(EAGAIN);
  std::string_view rest = line;
  stub::Call call{.number = TRY(number_in<uint32_t>(rest, 10))};
  for (uint64_t& argument : call.args) {
    rest.remove_prefix(rest.find('x') + 1);
    argument = TRY(number_in<uint64_t>(rest, 16));
  }
  return call;
}

}  // namespace devgate::os
