#include "proxy/launch/launch.h"

#include <array>

#include "proxy/escort/protocol.h"
#include "proxy/launch/for_caller.h"
#include "proxy/launch/init.h"
#include "proxy/launch/start.h"
#include "proxy/launch/write_access.h"
#include "proxy/os/waiting.h"

namespace devgate {
namespace {

Result<Prepared> prepare(const SandboxFolder& folder, const LaunchOptions& options,
                         std::optional<Identity> identity, const EnterUserNamespace& enter) {
  if (!identity) TRY(enter(std::nullopt));
  Root root = TRY(Root::of(folder));
  if (!identity) return Prepared{std::move(root), options};
  if (!identity->account.empty()) TRY(root.add_account(identity->account, identity->tenant_id));
  TRY(grant_write_access(options, identity->tenant_id, identity->user));
  TRY(root.clone_plain_paths(options));
  TRY(enter(identity->user));
  return Prepared{std::move(root), options};
}

Result<> start_here(const SandboxFolder& folder, const LaunchOptions& options,
                    const std::optional<Identity>& identity, const sigset_t& mask,
                    Launched& launched) {
  launched.escort = TRY(connect_to_escort(folder));
  Launcher launcher{.prepare = [&](const EnterUserNamespace& enter) {
    ::pthread_sigmask(SIG_SETMASK, &mask, nullptr);
    return prepare(folder, options, identity, enter);
  }};
  if (identity) {
    launcher.user = identity->user;
    launcher.more_groups = {identity->tenant_id};
  }
  Started started = TRY(start_init(folder, launcher));
  launched.child = started.parent;
  TRY(attach_and_run(started, launched.escort.get()));
  launched.init = std::move(started.channel);
  return {};
}

// A terminal signals a whole job. SIGSTOP replaces SIGTSTP, which a job in its own session ignores.
void relay(CaughtSignal caught, int init) {
  const bool stop = caught.number == SIGTSTP;
  const bool whole_job = caught.from_terminal || stop || caught.number == SIGCONT;
  std::ignore = send_message(init, SignalOrder{stop ? SIGSTOP : caught.number, whole_job ? 1 : 0});
  if (stop) std::ignore = ::raise(SIGSTOP);
}

// Passes signals on, until the supervisor says that the sandbox is gone.
Result<int> attend(const Launched& launched, int signals) {
  while (wait_for_any(std::array{launched.escort.get(), signals}) == 1) {
    if (const auto caught = next_signal(signals)) relay(*caught, launched.init.get());
  }
  escort::Ending ending{};
  if (!receive_message(launched.escort.get(), ending))
    return fail("the supervisor died, so the sandbox was killed");
  switch (ending) {
    case escort::Ending::kExited:
      break;
    case escort::Ending::kAsked:
      return fail("the sandbox was ended by an operator");
    case escort::Ending::kDeviceHung:
      return fail("a device hung, so the sandbox was killed");
    case escort::Ending::kTracerDied:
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

Finished launch(const SandboxFolder& folder, const LaunchOptions& options,
                const std::optional<Identity>& identity) {
  const auto counters = open_file(folder.counters(), O_RDONLY);
  sigset_t mask;
  ::pthread_sigmask(SIG_SETMASK, nullptr, &mask);
  Launched launched;
  Result<int> exit_code = [&]() -> Result<int> {
    const UniqueFd signals =
        TRY(explain(catch_signals({SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM,
                                   SIGWINCH, SIGTSTP, SIGCONT}),
                    "signalfd"));
    if (status_at(AT_FDCWD, folder.launch_socket())) {
      launched = TRY(ask_to_launch(folder, options));
    } else {
      TRY(start_here(folder, options, identity, mask, launched));
    }
    return attend(launched, signals.get());
  }();

  launched.init = {};
  if (launched.escort) {
    // The supervisor ends the sandbox when we hang up, and hangs up itself when that is done.
    ::shutdown(launched.escort.get(), SHUT_WR);
    await_hang_up(launched.escort.get());
  }
  if (launched.child != 0) std::ignore = wait_for_exit(launched.child);
  stop_catching_signals(mask);
  return {std::move(exit_code), counters ? read_counters(counters->get()) : Counters{}};
}

}  // namespace devgate
