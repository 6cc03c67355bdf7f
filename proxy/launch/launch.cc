#include "proxy/launch/launch.h"

#include <array>
#include <cstdlib>

#include "proxy/escort/protocol.h"
#include "proxy/launch/bubblewrap.h"
#include "proxy/launch/init.h"
#include "proxy/os/socket.h"
#include "proxy/os/waiting.h"

namespace devgate {
namespace {

class Launch {
 public:
  Launch(const SandboxFolder& folder, int escort) : folder_(folder), escort_(escort) {}

  Result<int> run(const LaunchOptions& options) {
    TRY(start_bubblewrap(options));
    const Result<> ran = attach().and_then([&] { return relay_signals(); });
    if (!ran) {
      if (init_) std::ignore = signal_process(init_.get(), SIGKILL);
      channel_ = {};  // an init that has not started the command exits
    }
    const int code = TRY(explain(wait_for_exit(bubblewrap_), "waiting for bubblewrap"));
    TRY(ran);
    return code;
  }

 private:
  Result<> start_bubblewrap(const LaunchOptions& options) {
    const std::string path = TRY(find_program("devgate-init"));
    const UniqueFd program = TRY(explain(open_file(path, O_PATH), path));
    const UniqueFd filter = TRY(explain(open_file(folder_.filter(), O_RDONLY), "the filter"));
    UniqueFd preload;
    if (options.preload) {
      const std::string library = TRY(find_program("libdevgate-preload.so"));
      preload = TRY(explain(open_file(library, O_RDONLY), library));
    }
    SocketPair channel = TRY(explain(make_channel(), "socketpair"));
    TRY(explain(want_senders(channel.near.get()), "SO_PASSCRED"));
    channel_ = std::move(channel.near);

    std::ignore = std::signal(SIGCHLD, SIG_DFL);
    sigset_t mask;
    ::pthread_sigmask(SIG_SETMASK, nullptr, &mask);
    signals_ = TRY(explain(catch_signals({SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2,
                                          SIGALRM, SIGWINCH, SIGTSTP, SIGCONT}),
                           "signalfd"));
    bubblewrap_ = TRY(explain(sys(::fork()), "fork"));
    if (bubblewrap_ != 0) return {};
    ::pthread_sigmask(SIG_SETMASK, &mask, nullptr);
    const auto failed = become_bubblewrap(
        folder_, options, {program.get(), channel.far.get(), filter.get(), preload.get()});
    std::ignore = write_all(STDERR_FILENO, "devgate: " + failed.error().message + "\n");
    std::_Exit(kOwnFailure);
  }

  // This is the only message that we read from the sandbox, and none of its code has run yet.
  Result<> attach() {
    SignalOrder hello;
    const auto received = receive_message(channel_.get(), hello);
    if (!received) return fail("the sandbox could not be set up");
    init_ = TRY(explain(open_pidfd(received->sender), "finding the sandbox's init"));
    const escort::Control attach{escort::Control::Kind::kAttach, {}, received->sender};
    TRY(explain(send_message(escort_, attach, received->descriptor.get()), "reaching the escort"));
    escort::Answer answer;
    TRY(explain(receive_message(escort_, answer), "reaching the escort"));
    if (answer.error != 0) {
      return fail("the escort cannot attach: " + describe(Errno{static_cast<int>(answer.error)}));
    }
    return explain(send_message(channel_.get(), SignalOrder{}), "starting the command");
  }

  // Until the escort says that the sandbox is gone.
  Result<> relay_signals() {
    while (wait_for_any(std::array{escort_, signals_.get()}) == 1) {
      if (const auto caught = next_signal(signals_.get())) relay(*caught);
    }
    escort::Ending ending{};
    if (!receive_message(escort_, ending))
      return fail("the escort died, so the sandbox was killed");
    switch (ending) {
      case escort::Ending::kExited:
        return {};
      case escort::Ending::kAsked:
        return fail("the sandbox was ended by an operator");
      case escort::Ending::kDeviceHung:
        return fail("a device hung, so the sandbox was killed");
      default:
        return fail("the worker died, so the sandbox was killed");
    }
  }

  // A terminal signals a whole job. In a session of its own, a job ignores SIGTSTP.
  void relay(CaughtSignal caught) {
    const bool stop = caught.number == SIGTSTP;
    const bool whole_job = caught.from_terminal || stop || caught.number == SIGCONT;
    std::ignore = send_message(channel_.get(),
                               SignalOrder{stop ? SIGSTOP : caught.number, whole_job ? 1 : 0});
    if (stop) std::ignore = ::raise(SIGSTOP);
  }

  const SandboxFolder& folder_;
  int escort_;
  UniqueFd channel_;
  UniqueFd signals_;
  UniqueFd init_;
  pid_t bubblewrap_ = 0;
};

}  // namespace

Finished launch(const SandboxFolder& folder, const LaunchOptions& options) {
  const auto counters = open_file(folder.counters(), O_RDONLY);
  const auto escort = connect_to_escort(folder);
  if (!escort) return {tl::unexpected(escort.error()), {}};
  sigset_t mask;
  ::pthread_sigmask(SIG_SETMASK, nullptr, &mask);
  Result<int> exit_code = Launch(folder, escort->get()).run(options);

  // The escort ends the sandbox when we hang up, and hangs up when that is done.
  ::shutdown(escort->get(), SHUT_WR);
  for (escort::Ending ending{}; receive_message(escort->get(), ending);) {
  }
  stop_catching_signals(mask);
  return {std::move(exit_code), counters ? read_counters(counters->get()) : Counters{}};
}

}  // namespace devgate
