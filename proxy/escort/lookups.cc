// Requests that need ptrace rights but stop no task.
#include <fmt/core.h>
#include <linux/magic.h>
#include <sys/vfs.h>

#include <cstring>

#include "policy/number.h"
#include "proxy/escort/map_files.h"
#include "proxy/escort/serve.h"
#include "proxy/os/address_map.h"
#include "proxy/os/listener.h"

namespace devgate::escort {
namespace {

std::string own_path(const UniqueFd& descriptor) {
  return fmt::format("/proc/self/fd/{}", descriptor.get());
}

SysResult<Reply> find_node(const Task& task, const Question& question) {
  std::string path(question.payload.data(),
                   ::strnlen(question.payload.data(), question.payload.size()));
  if (path.empty()) return fail(ENOENT);
  if (!path.starts_with('/')) {
    const int folder = low_int(question.args[0]);
    const std::string link = folder == AT_FDCWD ? "cwd" : fmt::format("fd/{}", folder);
    path = TRY(read_link(task.folder(), link)) + "/" + path;
  }
  const UniqueFd root = TRY(open_at(task.folder(), "root", O_PATH | O_DIRECTORY));
  // Every failure gives ENOENT, since the tracer can search directories that the sandbox cannot.
  const auto found = resolve_in_root(root.get(), path, question.args[1] != 0);
  if (!found) return fail(ENOENT);
  const struct stat status = TRY(status_of(found->get()));
  if (!S_ISCHR(status.st_mode) && !S_ISBLK(status.st_mode)) return fail(ENOENT);
  return Reply{{status.st_dev, status.st_ino}, {}};
}

// This parses the link's text, since a stat could hang on a file system that the sandbox controls.
SysResult<Reply> find_socket(const Task& task, int number) {
  constexpr std::string_view kStart = "socket:[";
  const std::string name = TRY(read_link(task.folder(), fmt::format("fd/{}", number)));
  if (!name.starts_with(kStart)) return fail(ENOTSOCK);
  return Reply{{leading_number<uint64_t>(name.substr(kStart.size()), 10).value_or(0)}, {}};
}

SysResult<Reply> open_memory(const Task& task) {
  const pid_t process = TRY(task.process());
  // A vfork child's descriptor would go on showing its parent's memory after exec.
  const bool borrowed = same_address_space(task.id(), TRY(task.parent())).value_or(false);
  UniqueFd memory = TRY(task.memory());
  return Reply{{as_register(process), borrowed ? 1U : 0U}, std::move(memory)};
}

SysResult<Reply> fetch_standard_error(const Task& task) {
  constexpr size_t kLongestEnvironment = size_t{8} << 20;
  const UniqueFd file = TRY(open_at(task.folder(), "environ", O_RDONLY));
  const std::string variables = '\0' + TRY(read_all(file.get(), kLongestEnvironment));
  if (variables.find('\0' + std::string(kQuietVariable) + "=1" + '\0') != std::string::npos)
    return fail(ECANCELED);
  UniqueFd copy = TRY(task.descriptor(STDERR_FILENO));
  const mode_t mode = TRY(status_of(copy.get())).st_mode;
  if (!S_ISREG(mode) && !S_ISFIFO(mode) && !S_ISCHR(mode) && !S_ISSOCK(mode)) return fail(EINVAL);
  return Reply{{}, std::move(copy)};
}

SysResult<Reply> fetch(const Task& task, int number, bool eventfd) {
  UniqueFd copy = TRY(task.descriptor(number));
  const bool right_type = eventfd
                              ? TRY(read_link(AT_FDCWD, own_path(copy))) == "anon_inode:[eventfd]"
                              : S_ISREG(TRY(status_of(copy.get())).st_mode);
  if (!right_type) return fail(EINVAL);
  return Reply{{}, std::move(copy)};
}

// `found` may be any file by now. It is opened for real only once it is known to be the one that
// `area` showed.
SysResult<Reply> open_if_same(const UniqueFd& found, const Area& area, bool writable) {
  const struct stat status = TRY(status_of(found.get()));
  struct statfs system{};
  TRY(sys(::fstatfs(found.get(), &system)));
  const bool huge = system.f_type == HUGETLBFS_MAGIC;
  if (id_of(status) != area.file || !S_ISREG(status.st_mode) ||
      (system.f_type != TMPFS_MAGIC && !huge)) {
    return fail(EFAULT);
  }
  if (names_system_v(TRY(read_link(AT_FDCWD, own_path(found)))) != area.system_v)
    return fail(EFAULT);
  UniqueFd file = TRY(open_file(own_path(found), writable ? O_RDWR : O_RDONLY));
  return Reply{{huge ? as_register(system.f_bsize) : kPageSize, status.st_ino}, std::move(file)};
}

SysResult<Reply> open_shared_area(const Task& task, uint64_t address, bool writable,
                                  int map_files) {
  const auto byte = Extent::of(address, 1);
  if (!byte) return fail(EFAULT);
  const UniqueFd maps = TRY(task.maps());
  const std::vector<Area> areas = TRY(areas_in(maps.get(), *byte));
  if (areas.empty() || !areas[0].shared || !areas[0].access.covers({true, writable})) {
    return fail(EFAULT);
  }
  const Area& area = areas[0];
  const auto open = [&](const UniqueFd& found) { return open_if_same(found, area, writable); };
  auto reply = ask_for_mapped_file(map_files, task.id(), area.addresses).and_then(open);
  if (reply || reply.error() != Errno{EPERM}) return reply;
  // Without root, map_files cannot be followed, but the task may still have the file open.
  for (const std::string& number : TRY(list_folder(task.folder(), "fd"))) {
    if (auto opened = open_at(task.folder(), "fd/" + number, O_PATH).and_then(open)) return opened;
  }
  return reply;
}

SysResult<Reply> vet_listener(const UniqueFd& descriptor, Sandbox& sandbox) {
  if (!Listener::is_one(descriptor.get())) return fail(EBADF);
  TRY(sandbox.admit_entrant());
  return Reply{};
}

SysResult<Reply> look_up(const Question& question, const Task& task, int map_files) {
  switch (question.op) {
    case Op::kFindNode:
      return find_node(task, question);
    case Op::kOpenMemory:
      return open_memory(task);
    case Op::kOpenMaps:
      return Reply{{}, TRY(task.maps())};
    case Op::kOpenSmaps:
      return Reply{{}, TRY(open_at(task.folder(), "smaps", O_RDONLY))};
    case Op::kHasDirectDescriptor:
      return Reply{{TRY(task.has_direct_descriptor()) ? 1U : 0U}, {}};
    case Op::kFetchEventfd:
    case Op::kFetchFile:
      return fetch(task, low_int(question.args[0]), question.op == Op::kFetchEventfd);
    case Op::kFetchStandardError:
      return fetch_standard_error(task);
    case Op::kOpenSharedArea:
      return open_shared_area(task, question.args[0], question.args[1] != 0, map_files);
    case Op::kFindSocket:
      return find_socket(task, low_int(question.args[0]));
    case Op::kInnerPid:
      return Reply{{as_register(TRY(task.process()))}, {}};
    case Op::kHasPendingSignal:
      return Reply{{TRY(task.has_pending_signal()) ? 1U : 0U}, {}};
    default:
      return fail(EPROTO);
  }
}

}  // namespace

void serve_lookups(Channel channel, Sandbox& sandbox, int map_files) {
  const auto handler = [&](const Question& asked, pid_t task,
                           const UniqueFd& descriptor) -> SysResult<Reply> {
    if (asked.op == Op::kVetListener) return vet_listener(descriptor, sandbox);
    return look_up(asked, TRY(sandbox.member(task)), map_files);
  };
  while (answer_one(channel, handler)) {
  }
}

}  // namespace devgate::escort
