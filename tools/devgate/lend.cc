#include "tools/devgate/lend.h"

#include <fmt/core.h>

#include <array>

#include "proxy/launch/container.h"
#include "proxy/os/print_error.h"
#include "proxy/os/socket.h"
#include "proxy/os/waiting.h"
#include "tools/common/with_sandbox.h"
#include "tools/devgate/exit_summary.h"
#include "tools/devgate/identity.h"

namespace devgate::cli {
namespace {

namespace fs = std::filesystem;

// Removes a dangling link, which a killed `devgate lend` leaves behind.
Result<> remove_stale_link(const fs::path& socket) {
  std::error_code error;
  if (fs::is_symlink(socket, error) && !fs::exists(socket, error) && !error)
    fs::remove(socket, error);
  if (fs::exists(fs::symlink_status(socket, error)))
    return fail(socket.native() +
                ": already exists; remove it, or name another path with --socket");
  return {};
}

[[noreturn]] void become(const std::vector<std::string>& command, const sigset_t& mask) {
  ::pthread_sigmask(SIG_SETMASK, &mask, nullptr);
  const Errno error = os::execute(command);
  os::print_error("devgate: " + command[0] + ": " + describe(error));
  std::_Exit(error == Errno{ENOENT} ? 127 : 126);
}

// Signals from the terminal are not relayed, since they reach the command directly.
Result<> relay_signals(int signals, pid_t command) {
  const os::UniqueFd pidfd = TRY(explain(os::open_pidfd(command), "pidfd_open"));
  while (os::wait_for_any(std::array{pidfd.get(), signals}) == 1) {
    if (const auto caught = os::next_signal(signals); caught && !caught->from_terminal)
      std::ignore = os::signal_process(pidfd.get(), caught->number);
  }
  return {};
}

// The supervisor watches the command and not us, so the lease is right even if we are killed.
Result<int> run_with_lease(const ipc::SandboxDir& dir, const std::vector<std::string>& command) {
  std::ignore = std::signal(SIGCHLD, SIG_DFL);
  sigset_t mask;
  ::pthread_sigmask(SIG_SETMASK, nullptr, &mask);
  const os::UniqueFd signals = TRY(
      explain(os::catch_signals({SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2}), "signalfd"));
  os::SocketPair start = TRY(explain(os::make_channel(), "socketpair"));
  const pid_t child = TRY(explain(sys(::fork()), "fork"));
  if (child == 0) {
    start.near = os::UniqueFd();
    if (std::byte go{}; !os::receive_message(start.far.get(), go)) std::_Exit(125);
    become(command, mask);
  }
  const Result<os::UniqueFd> supervisor = launch::watch_container(dir, child);
  if (supervisor) std::ignore = os::send_message(start.near.get(), std::byte{});
  const Result<> relayed =
      supervisor.and_then([&](const os::UniqueFd&) { return relay_signals(signals.get(), child); });
  if (!relayed) ::kill(child, SIGKILL);
  const int code = TRY(explain(os::wait_for_exit(child), "waiting for the command"));
  if (supervisor) os::await_hang_up(supervisor->get());
  os::stop_catching_signals(mask);
  TRY(relayed);
  return code;
}

Result<int> lend_through(const fs::path& socket, const broker::SandboxState& sandbox,
                         const common::RunOptions& options) {
  const auto counters = os::open_file(sandbox.dir.counters(), O_RDONLY);
  TRY(explain(sys(::symlink(sandbox.dir.gate_socket().c_str(), socket.c_str())), socket.native()));
  Result<int> code = run_with_lease(sandbox.dir, options.command);
  ::unlink(socket.c_str());
  if (counters)
    fmt::print(stderr, "{}",
               exit_summary(ipc::read_counters(counters->get()), sandbox.record, options));
  return code;
}

}  // namespace

Result<int> lend(const common::RunOptions& options, const std::string& socket) {
  TRY(remove_stale_link(socket));
  broker::SandboxRequest request = TRY(common::request_for(options));
  if (const auto account = TRY(chosen_account(options))) request.user = account->user.uid;
  return common::with_sandbox(request, options.no_daemon, [&](const broker::SandboxState& sandbox) {
    return lend_through(socket, sandbox, options);
  });
}

}  // namespace devgate::cli
