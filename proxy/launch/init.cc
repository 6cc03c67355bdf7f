#include "proxy/launch/init.h"

#include <sys/prctl.h>
#include <sys/wait.h>

#include <array>
#include <cstdlib>

#include "policy/base/text.h"
#include "proxy/launch/options.h"
#include "proxy/os/files.h"
#include "proxy/os/listener.h"
#include "proxy/os/privileges.h"
#include "proxy/os/process.h"
#include "proxy/os/socket.h"
#include "proxy/os/waiting.h"

namespace devgate::launch {
namespace {

Result<> install_filter(int channel, int filter_file) {
  const std::string program =
      TRY(explain(os::read_all(os::UniqueFd(filter_file).get()), "reading the filter"));
  const os::UniqueFd listener =
      TRY(explain(os::Listener::install(program), "installing the seccomp filter"));
  return explain(os::send_message(channel, SignalMessage{}, listener.get()),
                 "sending the listener");
}

[[noreturn]] void become_command(const std::vector<std::string>& command,
                                 std::vector<std::string> variables, const sigset_t& mask) {
  for (std::string& variable : variables) ::putenv(variable.data());
  ::pthread_sigmask(SIG_SETMASK, &mask, nullptr);
  const Errno error = os::execute(command);
  std::ignore = os::write_all(STDERR_FILENO,
                              "devgate: " + printable(command[0]) + ": " + describe(error) + "\n");
  std::_Exit(error.value == ENOENT ? 127 : 126);
}

}  // namespace

Result<int> run_init(InitDescriptors own, const std::vector<std::string>& command) {
  const int channel = own.channel;
  ::prctl(PR_SET_NAME, "devgate-init");
  const std::string variables =
      TRY(explain(os::read_all(os::UniqueFd(own.environment).get()), "reading the environment"));
  TRY(explain(os::pass_on_only({}), "close_range"));
  sigset_t mask;
  ::pthread_sigmask(SIG_SETMASK, nullptr, &mask);
  const os::UniqueFd child_signals = TRY(explain(os::catch_signals({SIGCHLD}), "signalfd"));
  TRY(install_filter(channel, own.filter));
  SignalMessage message;
  TRY(explain(os::receive_message(channel, message), "waiting for the worker"));

  const pid_t child = TRY(explain(sys(::fork()), "fork"));
  if (child == 0) become_command(command, split_words(variables), mask);
  ::prctl(PR_SET_DUMPABLE, 0);
  for (;;) {
    if (os::wait_for_any(std::array{child_signals.get(), channel}) == 1) {
      TRY(explain(os::receive_message(channel, message), "the launcher has gone"));
      ::kill(message.whole_group != 0 ? 0 : child, message.number);
      continue;
    }
    std::ignore = os::next_signal(child_signals.get());
    int status = 0;
    for (pid_t ended = 0; (ended = ::waitpid(-1, &status, WNOHANG)) > 0;) {
      if (ended == child) return os::exit_code(status);
    }
  }
}

}  // namespace devgate::launch
