#include "tools/runtime/lease.h"

#include "proxy/broker/ending.h"
#include "proxy/os/socket.h"
#include "proxy/os/waiting.h"
#include "tools/cli/admin_module.h"
#include "tools/daemon_socket.h"

namespace devgate::runtime {
namespace {

// The watcher's reply is one of these, then the sandbox's directory or the error.
constexpr char kGranted = '+';
constexpr char kRefused = '-';

// gRPC is loaded only here, so a container without devices does not pay for it.
Result<std::unique_ptr<Admin>> reach_daemon(const std::string& socket) {
  // The message leaves out the errno, from which podman would conclude that the command is missing.
  if (!connect_to(socket, SOCK_STREAM | SOCK_NONBLOCK)) {
    return fail("it asks for a device, but devgated is not running: nothing answers at " + socket);
  }
  return connect_to_daemon(socket);
}

// The container waits for `devgate policy record --wait`, so that the trace misses no request.
void let_recorder_attach(const std::string& path, const SandboxFolder& folder) {
  constexpr std::chrono::seconds kLongestWait{10};
  const auto recorder = connect_to(path, SOCK_STREAM | SOCK_NONBLOCK);
  if (!recorder || !send_within(recorder->get(), folder.path.native(), kLongestWait)) return;
  ::shutdown(recorder->get(), SHUT_WR);
  wait_readable(recorder->get(), kLongestWait);
}

// An engine waits for the pipes that it gave the runtime to close.
void let_go_of_all_but(int first, int second) {
  const auto low = static_cast<unsigned>(std::min(first, second));
  const auto high = static_cast<unsigned>(std::max(first, second));
  ::close_range(0, low - 1, 0);
  ::close_range(low + 1, high - 1, 0);
  ::close_range(high + 1, ~0U, 0);
  fill_standard_streams();
}

}  // namespace

Result<SandboxFolder> take_lease(const std::string& socket, const SandboxRequest& request) {
  const std::unique_ptr<Admin> daemon = TRY(reach_daemon(socket));
  SandboxFolder folder = TRY(daemon->create(request)).folder;
  let_recorder_attach(awaiting_socket(socket, request.container), folder);
  return folder;
}

Result<SandboxFolder> take_minded_lease(
    const std::string& socket, const SandboxRequest& request,
    const std::function<void(const SandboxFolder&)>& afterwards) {
  const UniqueFd runtime = TRY(explain(open_pidfd(::getpid()), "pidfd_open"));
  std::array<int, 2> ends{};
  TRY(explain(sys(::pipe2(ends.data(), O_CLOEXEC)), "pipe"));
  const UniqueFd heard(ends[0]);
  UniqueFd said(ends[1]);
  const pid_t child = TRY(explain(sys(::fork()), "fork"));
  if (child == 0) {
    // The watcher is a grandchild, since `crun run` waits for all its children.
    if (::setsid() < 0 || ::fork() != 0) std::_Exit(EXIT_SUCCESS);
    std::ignore = std::signal(SIGPIPE, SIG_IGN);
    let_go_of_all_but(runtime.get(), said.get());
    const Result<SandboxFolder> folder = take_lease(socket, request);
    std::ignore = write_all(
        said.get(), folder ? kGranted + folder->path.native() : kRefused + folder.error().message);
    said = {};
    if (folder) {
      wait_readable(runtime.get(), kForever);
      afterwards(*folder);
    }
    std::_Exit(EXIT_SUCCESS);
  }
  said = {};
  std::ignore = wait_for_exit(child);
  const std::string answer = TRY(explain(read_all(heard.get()), "waiting for the lease"));
  if (answer.starts_with(kGranted)) return SandboxFolder{answer.substr(1)};
  return fail(answer.empty() ? "the process that asks for the lease has died" : answer.substr(1));
}

void end_lease(const SandboxFolder& folder) { std::ignore = ask_to_end(folder, kEndingTime); }

Result<Host> with_lease(Host host, const SandboxFolder& folder) {
  const SandboxRecord record = TRY(read_record(folder));
  for (const Device& device : record.devices) {
    host.nodes.insert(host.nodes.end(), device.nodes.begin(), device.nodes.end());
  }
  const std::string stored =
      TRY(explain(read_file(AT_FDCWD, folder.policy_history()), folder.policy_history().native()));
  TRY(host.add_profiles(TRY(decode_policy_history(stored)).first));
  host.keep(folder.path.parent_path().parent_path(), "devgate's state directory");
  host.keep(std::filesystem::path(record.audit_log).parent_path(), "devgate's audit logs");
  return host;
}

}  // namespace devgate::runtime
