#include "tools/runtime/lease.h"

#include "proxy/broker/ending.h"
#include "proxy/os/socket.h"
#include "proxy/os/waiting.h"
#include "tools/common/admin_module.h"
#include "tools/common/daemon_socket.h"

namespace devgate::runtime {
namespace {

// The watcher's reply is one of these, then the sandbox's directory or the error.
constexpr char kGranted = '+';
constexpr char kRefused = '-';

// gRPC is loaded only here, so a container without devices does not pay for it.
Result<std::unique_ptr<common::Admin>> reach_daemon(const std::string& socket) {
  // The message leaves out the errno, from which podman would conclude that the command is missing.
  if (!os::connect_to(socket, SOCK_STREAM | SOCK_NONBLOCK)) {
    return fail("it asks for a device, but devgated is not running: nothing answers at " + socket);
  }
  return common::connect_to_daemon(socket);
}

// The container waits for `devgate policy record --wait`, so that the trace misses no request.
void let_recorder_attach(const std::string& path, const ipc::SandboxDir& dir) {
  constexpr std::chrono::seconds kLongestWait{10};
  const auto recorder = os::connect_to(path, SOCK_STREAM | SOCK_NONBLOCK);
  if (!recorder || !os::send_within(recorder->get(), dir.path.native(), kLongestWait)) return;
  ::shutdown(recorder->get(), SHUT_WR);
  os::wait_readable(recorder->get(), kLongestWait);
}

// An engine waits for the pipes that it gave the runtime to close.
void close_all_except(int first, int second) {
  const auto low = static_cast<unsigned>(std::min(first, second));
  const auto high = static_cast<unsigned>(std::max(first, second));
  ::close_range(0, low - 1, 0);
  ::close_range(low + 1, high - 1, 0);
  ::close_range(high + 1, ~0U, 0);
  os::fill_standard_streams();
}

}  // namespace

Result<ipc::SandboxDir> take_lease(const std::string& socket,
                                   const broker::SandboxRequest& request) {
  const std::unique_ptr<common::Admin> daemon = TRY(reach_daemon(socket));
  ipc::SandboxDir dir = TRY(daemon->create(request)).dir;
  let_recorder_attach(common::awaiting_socket(socket, request.container), dir);
  return dir;
}

Result<ipc::SandboxDir> take_watched_lease(
    const std::string& socket, const broker::SandboxRequest& request,
    const std::function<void(const ipc::SandboxDir&)>& afterwards) {
  const os::UniqueFd runtime = TRY(explain(os::open_pidfd(::getpid()), "pidfd_open"));
  std::array<int, 2> ends{};
  TRY(explain(sys(::pipe2(ends.data(), O_CLOEXEC)), "pipe"));
  const os::UniqueFd heard(ends[0]);
  os::UniqueFd said(ends[1]);
  const pid_t child = TRY(explain(sys(::fork()), "fork"));
  if (child == 0) {
    // The watcher is a grandchild, since `crun run` waits for all its children.
    if (::setsid() < 0 || ::fork() != 0) std::_Exit(EXIT_SUCCESS);
    std::ignore = std::signal(SIGPIPE, SIG_IGN);
    close_all_except(runtime.get(), said.get());
    const Result<ipc::SandboxDir> dir = take_lease(socket, request);
    std::ignore = os::write_all(
        said.get(), dir ? kGranted + dir->path.native() : kRefused + dir.error().message);
    said = {};
    if (dir) {
      os::wait_readable(runtime.get(), os::kForever);
      afterwards(*dir);
    }
    std::_Exit(EXIT_SUCCESS);
  }
  said = {};
  std::ignore = os::wait_for_exit(child);
  const std::string answer = TRY(explain(os::read_all(heard.get()), "waiting for the lease"));
  if (answer.starts_with(kGranted)) return ipc::SandboxDir{answer.substr(1)};
  return fail(answer.empty() ? "the process that asks for the lease has died" : answer.substr(1));
}

void end_lease(const ipc::SandboxDir& dir) {
  std::ignore = broker::ask_to_end(dir, broker::kEndingTime);
}

Result<Host> with_lease(Host host, const ipc::SandboxDir& dir) {
  const ipc::SandboxRecord record = TRY(ipc::read_record(dir));
  for (const drivers::Device& device : record.devices) {
    host.nodes.insert(host.nodes.end(), device.nodes.begin(), device.nodes.end());
  }
  const std::string stored =
      TRY(explain(os::read_file(AT_FDCWD, dir.policy_history()), dir.policy_history().native()));
  TRY(host.add_profiles(TRY(ipc::decode_policy_history(stored)).first));
  host.keep(dir.path.parent_path().parent_path(), "devgate's state directory");
  host.keep(std::filesystem::path(record.audit_log).parent_path(), "devgate's audit logs");
  return host;
}

}  // namespace devgate::runtime
