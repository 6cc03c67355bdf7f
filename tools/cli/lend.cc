#include "tools/cli/lend.h"

#include <fmt/core.h>

#include <array>

#include "proxy/launch/container.h"
#include "proxy/os/print_error.h"
#include "proxy/os/socket.h"
#include "proxy/os/waiting.h"
#include "tools/cli/closing_words.h"
#include "tools/cli/identity.h"
#include "tools/cli/with_sandbox.h"

namespace devgate {
namespace {

namespace fs = std::filesystem;

// Removes a dangling link, which a killed `devgate lend` leaves behind.
Result<> clear_place(const fs::path& socket) {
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
  const Errno error = execute(command);
  print_error("devgate: " + command[0] + ": " + describe(error));
  std::_Exit(error == Errno{ENOENT} ? 127 : 126);
}

// Signals from the terminal are not relayed, since they reach the command directly.
Result<> relay_signals(int signals, pid_t command) {
  const UniqueFd pidfd = TRY(explain(open_pidfd(command), "pidfd_open"));
  while (wait_for_any(std::array{pidfd.get(), signals}) == 1) {
    if (const auto caught = next_signal(signals); caught && !caught->from_terminal)
      std::ignore = signal_process(pidfd.get(), caught->number);
  }
  return {};
}

// The supervisor watches the command and not us, so the lease is right even if we are killed.
Result<int> run_with_lease(const SandboxFolder& folder, const std::vector<std::string>& command) {
  std::ignore = std::signal(SIGCHLD, SIG_DFL);
  sigset_t mask;
  ::pthread_sigmask(SIG_SETMASK, nullptr, &mask);
  const UniqueFd signals =
      TRY(explain(catch_signals({SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2}), "signalfd"));
  SocketPair start = TRY(explain(make_channel(), "socketpair"));
  const pid_t child = TRY(explain(sys(::fork()), "fork"));
  if (child == 0) {
    start.near = UniqueFd();
    if (std::byte go{}; !receive_message(start.far.get(), go)) std::_Exit(125);
    become(command, mask);
  }
  const Result<UniqueFd> escort = watch_container(folder, child);
  if (escort) std::ignore = send_message(start.near.get(), std::byte{});
  const Result<> relayed =
      escort.and_then([&](const UniqueFd&) { return relay_signals(signals.get(), child); });
  if (!relayed) ::kill(child, SIGKILL);
  const int code = TRY(explain(wait_for_exit(child), "waiting for the command"));
  if (escort) await_hang_up(escort->get());
  stop_catching_signals(mask);
  TRY(relayed);
  return code;
}

Result<int> lend_through(const fs::path& socket, const SandboxState& sandbox,
                         const RunOptions& options) {
  const auto counters = open_file(sandbox.folder.counters(), O_RDONLY);
  TRY(explain(sys(::symlink(sandbox.folder.gate_socket().c_str(), socket.c_str())),
              socket.native()));
  Result<int> code = run_with_lease(sandbox.folder, options.command);
  ::unlink(socket.c_str());
  if (counters)
    fmt::print(stderr, "{}",
               closing_words(read_counters(counters->get()), sandbox.record, options));
  return code;
}

}  // namespace

Result<int> lend(const RunOptions& options, const std::string& socket) {
  TRY(clear_place(socket));
  SandboxRequest request = TRY(request_for(options));
  if (const auto account = TRY(chosen_account(options))) request.user = account->user.uid;
  return with_sandbox(request, options.no_daemon, [&](const SandboxState& sandbox) {
    return lend_through(socket, sandbox, options);
  });
}

}  // namespace devgate
