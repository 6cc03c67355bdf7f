// Requests that need ptrace rights but stop no task.
#include <fmt/core.h>
#include <linux/magic.h>
#include <sys/vfs.h>

#include <cstring>

#include "policy/base/number.h"
#include "proxy/ipc/supervisor_protocol.h"
#include "proxy/os/address_map.h"
#include "proxy/os/listener.h"
#include "proxy/tracer/map_files.h"
#include "proxy/tracer/serve.h"

namespace devgate::tracer {
namespace {

std::string own_path(const os::UniqueFd& descriptor) {
  return fmt::format("/proc/self/fd/{}", descriptor.get());
}

SysResult<ipc::Reply> find_node(const os::Task& task, const RequestMessage& request) {
  std::string path(request.payload.data(),
                   ::strnlen(request.payload.data(), request.payload.size()));
  if (path.empty()) return fail(ENOENT);
  if (!path.starts_with('/')) {
    const int dir = low_int(request.args[0]);
    const std::string link = dir == AT_FDCWD ? "cwd" : fmt::format("fd/{}", dir);
    path = TRY(os::read_link(task.dir(), link)) + "/" + path;
  }
  const os::UniqueFd root = TRY(os::open_at(task.dir(), "root", O_PATH | O_DIRECTORY));
  // Every failure gives ENOENT, since the tracer can search directories that the sandbox cannot.
  const auto found = os::resolve_in_root(root.get(), path, request.args[1] != 0);
  if (!found) return fail(ENOENT);
  const struct stat status = TRY(os::status_of(found->get()));
  if (!S_ISCHR(status.st_mode) && !S_ISBLK(status.st_mode)) return fail(ENOENT);
  return ipc::Reply{{status.st_dev, status.st_ino}, {}};
}

// This parses the link's text, since a stat could hang on a file system that the sandbox controls.
SysResult<ipc::Reply> find_socket(const os::Task& task, int number) {
  constexpr std::string_view kStart = "socket:[";
  const std::string name = TRY(os::read_link(task.dir(), fmt::format("fd/{}", number)));
  if (!name.starts_with(kStart)) return fail(ENOTSOCK);
  return ipc::Reply{{leading_number<uint64_t>(name.substr(kStart.size()), 10).value_or(0)}, {}};
}

SysResult<ipc::Reply> open_memory(const os::Task& task) {
  const pid_t process = TRY(task.process());
  // A vfork child's descriptor would go on showing its parent's memory after exec.
  const bool borrowed = os::same_address_space(task.id(), TRY(task.parent())).value_or(false);
  os::UniqueFd memory = TRY(task.memory());
  return ipc::Reply{{as_register(process), borrowed ? 1U : 0U}, std::move(memory)};
}

SysResult<ipc::Reply> fetch_standard_error(const os::Task& task) {
  constexpr size_t kLongestEnvironment = size_t{8} << 20;
  const os::UniqueFd file = TRY(os::open_at(task.dir(), "environ", O_RDONLY));
  const std::string variables = '\0' + TRY(os::read_all(file.get(), kLongestEnvironment));
  if (variables.find('\0' + std::string(supervisor::kQuietVariable) + "=1" + '\0') !=
      std::string::npos)
    return fail(ECANCELED);
  os::UniqueFd copy = TRY(task.descriptor(STDERR_FILENO));
  const mode_t mode = TRY(os::status_of(copy.get())).st_mode;
  if (!S_ISREG(mode) && !S_ISFIFO(mode) && !S_ISCHR(mode) && !S_ISSOCK(mode)) return fail(EINVAL);
  return ipc::Reply{{}, std::move(copy)};
}

// `link` is what /proc shows for the kind of file that is wanted. With none, that is a regular
// file.
SysResult<ipc::Reply> fetch(const os::Task& task, int number, std::string_view link) {
  os::UniqueFd copy = TRY(task.descriptor(number));
  const bool right_type = link.empty() ? S_ISREG(TRY(os::status_of(copy.get())).st_mode)
                                       : TRY(os::read_link(AT_FDCWD, own_path(copy))) == link;
  if (!right_type) return fail(EINVAL);
  return ipc::Reply{{}, std::move(copy)};
}

// `found` may be any file by now. It is opened for real only once it is known to be the one that
// `area` showed.
SysResult<ipc::Reply> open_if_same(const os::UniqueFd& found, const os::Area& area, bool writable) {
  const struct stat status = TRY(os::status_of(found.get()));
  struct statfs system{};
  TRY(sys(::fstatfs(found.get(), &system)));
  const bool huge = system.f_type == HUGETLBFS_MAGIC;
  if (os::id_of(status) != area.file || !S_ISREG(status.st_mode) ||
      (system.f_type != TMPFS_MAGIC && !huge)) {
    return fail(EFAULT);
  }
  if (os::names_system_v(TRY(os::read_link(AT_FDCWD, own_path(found)))) != area.system_v)
    return fail(EFAULT);
  os::UniqueFd file = TRY(os::open_file(own_path(found), writable ? O_RDWR : O_RDONLY));
  return ipc::Reply{{huge ? as_register(system.f_bsize) : kPageSize, status.st_ino},
                    std::move(file)};
}

SysResult<ipc::Reply> open_shared_area(const os::Task& task, uint64_t address, bool writable,
                                       int map_files) {
  const auto byte = Extent::of(address, 1);
  if (!byte) return fail(EFAULT);
  const os::UniqueFd maps = TRY(task.maps());
  const std::vector<os::Area> areas = TRY(os::areas_in(maps.get(), *byte));
  if (areas.empty() || !areas[0].shared || !areas[0].access.covers({true, writable})) {
    return fail(EFAULT);
  }
  const os::Area& area = areas[0];
  const auto open = [&](const os::UniqueFd& found) { return open_if_same(found, area, writable); };
  auto reply = ask_for_mapped_file(map_files, task.id(), area.addresses).and_then(open);
  if (reply || reply.error() != Errno{EPERM}) return reply;
  // Without root, map_files cannot be followed, but the task may still have the file open.
  for (const std::string& number : TRY(os::list_dir(task.dir(), "fd"))) {
    if (auto opened = os::open_at(task.dir(), "fd/" + number, O_PATH).and_then(open)) return opened;
  }
  return reply;
}

SysResult<ipc::Reply> check_listener(const os::UniqueFd& descriptor, Sandbox& sandbox) {
  if (!os::Listener::is_one(descriptor.get())) return fail(EBADF);
  TRY(sandbox.admit_exec_process());
  return ipc::Reply{};
}

SysResult<ipc::Reply> look_up(const RequestMessage& request, const os::Task& task, int map_files) {
  switch (request.op) {
    case Op::kFindNode:
      return find_node(task, request);
    case Op::kOpenMemory:
      return open_memory(task);
    case Op::kOpenMaps:
      return ipc::Reply{{}, TRY(task.maps())};
    case Op::kOpenSmaps:
      return ipc::Reply{{}, TRY(os::open_at(task.dir(), "smaps", O_RDONLY))};
    case Op::kHasDirectDescriptor:
      return ipc::Reply{{TRY(task.has_direct_descriptor()) ? 1U : 0U}, {}};
    case Op::kIsNonblocking:
      return ipc::Reply{
          {(TRY(task.flags_of(low_int(request.args[0]))) & O_NONBLOCK) != 0 ? 1U : 0U}, {}};
    case Op::kFetchEventfd:
      return fetch(task, low_int(request.args[0]), "anon_inode:[eventfd]");
    case Op::kFetchEpoll:
      return fetch(task, low_int(request.args[0]), "anon_inode:[eventpoll]");
    case Op::kFetchFile:
      return fetch(task, low_int(request.args[0]), {});
    case Op::kFetchStandardError:
      return fetch_standard_error(task);
    case Op::kOpenSharedArea:
      return open_shared_area(task, request.args[0], request.args[1] != 0, map_files);
    case Op::kFindSocket:
      return find_socket(task, low_int(request.args[0]));
    case Op::kInnerPid:
      return ipc::Reply{{as_register(TRY(task.process()))}, {}};
    case Op::kHasPendingSignal:
      return ipc::Reply{{TRY(task.has_pending_signal()) ? 1U : 0U}, {}};
    default:
      return fail(EPROTO);
  }
}

}  // namespace

void serve_lookups(Channel channel, Sandbox& sandbox, int map_files) {
  const auto handler = [&](const RequestMessage& asked, pid_t task,
                           const os::UniqueFd& descriptor) -> SysResult<ipc::Reply> {
    if (asked.op == Op::kCheckListener) return check_listener(descriptor, sandbox);
    return look_up(asked, TRY(sandbox.member(task)), map_files);
  };
  while (serve_one(channel, handler)) {
  }
}

}  // namespace devgate::tracer
