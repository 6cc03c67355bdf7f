#include "proxy/launch/launch.h"

#include <array>

#include "proxy/ipc/supervisor_protocol.h"
#include "proxy/launch/for_peer.h"
#include "proxy/launch/init.h"
#include "proxy/launch/start.h"
#include "proxy/launch/write_access.h"
#include "proxy/os/waiting.h"

namespace devgate::launch {
namespace {

Result<Prepared> prepare(const ipc::SandboxDir& dir, const LaunchOptions& options,
                         std::optional<Identity> identity, const EnterUserNamespace& enter) {
  if (!identity) TRY(enter(std::nullopt));
  Root root = TRY(Root::of(dir));
  if (!identity) return Prepared{std::move(root), options};
  if (!identity->account.empty()) TRY(root.add_account(identity->account, identity->tenant_id));
  TRY(grant_write_access(options, identity->tenant_id, identity->user));
  TRY(root.clone_plain_paths(options));
  TRY(enter(identity->user));
  return Prepared{std::move(root), options};
}

Result<> start_here(const ipc::SandboxDir& dir, const LaunchOptions& options,
                    const std::optional<Identity>& identity, const sigset_t& mask,
                    Launched& launched) {
  launched.supervisor = TRY(ipc::connect_to_supervisor(dir));
  Launcher launcher{.prepare = [&](const EnterUserNamespace& enter) {
    ::pthread_sigmask(SIG_SETMASK, &mask, nullptr);
    return prepare(dir, options, identity, enter);
  }};
  if (identity) {
    launcher.user = identity->user;
    launcher.more_groups = {identity->tenant_id};
  }
  Started started = TRY(start_init(dir, launcher));
  launched.child = started.parent;
  TRY(attach_and_run(started, launched.supervisor.get()));
  launched.init = std::move(started.channel);
  return {};
}

// A terminal signals a whole job. SIGSTOP replaces SIGTSTP, which a job in its own session ignores.
void relay(os::CaughtSignal caught, int init) {
  const bool stop = caught.number == SIGTSTP;
  const bool whole_job = caught.from_terminal || stop || caught.number == SIGCONT;
  std::ignore =
      os::send_message(init, SignalMessage{stop ? SIGSTOP : caught.number, whole_job ? 1 : 0});
  if (stop) std::ignore = ::raise(SIGSTOP);
}

// Passes signals on, until the supervisor says that the sandbox is gone.
Result<int> forward_signals(const Launched& launched, int signals) {
  while (os::wait_for_any(std::array{launched.supervisor.get(), signals}) == 1) {
    if (const auto caught = os::next_signal(signals)) relay(*caught, launched.init.get());
  }
  supervisor::EndReason ending{};
  if (!os::receive_message(launched.supervisor.get(), ending))
    return fail("the supervisor died, so the sandbox was killed");
  switch (ending) {
    case supervisor::EndReason::kExited:
      break;
    case supervisor::EndReason::kAsked:
      return fail("the sandbox was revoked");
    case supervisor::EndReason::kDeviceHung:
      return fail("a device hung, so the sandbox was killed");
    case supervisor::EndReason::kTracerDied:
      return fail("the tracer died, so the sandbox was killed");
    default:
      return fail("the worker died, so the sandbox was killed");
  }
  int code = 0;
  TRY(explain(receive_past_reset(launched.init.get(), code),
              "waiting for the command's exit code"));
  return code;
}

}  // namespace

Finished launch(const ipc::SandboxDir& dir, const LaunchOptions& options,
                const std::optional<Identity>& identity) {
  const auto counters = os::open_file(dir.counters(), O_RDONLY);
  sigset_t mask;
  ::pthread_sigmask(SIG_SETMASK, nullptr, &mask);
  Launched launched;
  Result<int> exit_code = [&]() -> Result<int> {
    const os::UniqueFd signals =
        TRY(explain(os::catch_signals({SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM,
                                       SIGWINCH, SIGTSTP, SIGCONT}),
                    "signalfd"));
    if (os::status_at(AT_FDCWD, dir.launch_socket())) {
      launched = TRY(ask_to_launch(dir, options));
    } else {
      TRY(start_here(dir, options, identity, mask, launched));
    }
    return forward_signals(launched, signals.get());
  }();

  launched.init = {};
  if (launched.supervisor) {
    // The supervisor ends the sandbox when we hang up, and hangs up itself when that is done.
    ::shutdown(launched.supervisor.get(), SHUT_WR);
    os::await_hang_up(launched.supervisor.get());
  }
  if (launched.child != 0) std::ignore = os::wait_for_exit(launched.child);
  os::stop_catching_signals(mask);
  return {std::move(exit_code), counters ? ipc::read_counters(counters->get()) : ipc::Counters{}};
}

}  // namespace devgate::launch
