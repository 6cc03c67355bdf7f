#include "proxy/executor/nursery.h"

#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>

#include "proxy/executor/serve.h"
#include "proxy/os/files.h"
#include "proxy/os/print_error.h"
#include "proxy/os/privileges.h"
#include "proxy/os/socket.h"

namespace devgate::executor {
namespace {

struct OneMore {
  char unused = 0;
};

// The child must die with `parent`, which may have died before PR_SET_PDEATHSIG was set.
void begin_life(const char* name, pid_t parent) {
  ::prctl(PR_SET_NAME, name);
  if (::prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || ::getppid() != parent) std::_Exit(EXIT_FAILURE);
}

[[noreturn]] void be_executor(UniqueFd control, const Nursery::SetUp& set_up) {
  auto backend = set_up();
  if (!backend) {
    print_error("devgate: executor: " + backend.error().message);
    std::_Exit(EXIT_FAILURE);
  }
  // Keep a copy open, so that the worker sees a hang-up only once this process and its driver state
  // are gone.
  const auto until_exit = duplicate(control.get());
  if (until_exit) serve(std::move(control), std::move(*backend));
  std::_Exit(EXIT_SUCCESS);
}

[[noreturn]] void be_nursery(UniqueFd channel, const Nursery::SetUp& set_up) {
  std::ignore = std::signal(SIGCHLD, SIG_IGN);
  const pid_t self = ::getpid();
  for (OneMore order;;) {
    auto received = receive_message(channel.get(), order);
    if (!received) std::_Exit(EXIT_SUCCESS);
    // If the fork fails, the worker finds the control socket closed.
    if (::fork() != 0) continue;
    begin_life("devgate-exec", self);
    channel = {};
    be_executor(std::move(received->descriptor), set_up);
  }
}

}  // namespace

SysResult<std::unique_ptr<Nursery>> Nursery::start(int lifeline, const SetUp& set_up) {
  SocketPair channel = TRY(make_channel());
  const pid_t worker = ::getpid();
  if (TRY(sys(::fork())) != 0) return std::make_unique<Nursery>(std::move(channel.near));
  if (!drop_capabilities() || !close_all_but({lifeline, channel.far.get()})) {
    std::_Exit(EXIT_FAILURE);
  }
  begin_life("devgate-nursery", worker);
  be_nursery(std::move(channel.far), set_up);
}

SysResult<UniqueFd> Nursery::start_executor() const {
  SocketPair control = TRY(make_channel());
  TRY(send_message(channel_.get(), OneMore{}, control.far.get()));
  return std::move(control.near);
}

}  // namespace devgate::executor
