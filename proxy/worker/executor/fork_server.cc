#include "proxy/worker/executor/fork_server.h"

#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>

#include "proxy/os/files.h"
#include "proxy/os/print_error.h"
#include "proxy/os/privileges.h"
#include "proxy/os/socket.h"
#include "proxy/worker/executor/serve.h"

namespace devgate::executor {
namespace {

struct ForkRequest {
  char unused = 0;
};

// The child must die with `parent`, which may have died before PR_SET_PDEATHSIG was set.
void init_child(const char* name, pid_t parent) {
  ::prctl(PR_SET_NAME, name);
  if (::prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || ::getppid() != parent) std::_Exit(EXIT_FAILURE);
}

[[noreturn]] void run_executor(os::UniqueFd control, const ForkServer::SetUp& set_up) {
  auto backend = set_up();
  if (!backend) {
    os::print_error("devgate: executor: " + backend.error().message);
    std::_Exit(EXIT_FAILURE);
  }
  // Keep a copy open, so that the worker sees a hang-up only once this process and its driver state
  // are gone.
  const auto until_exit = os::duplicate(control.get());
  if (until_exit) serve(std::move(control), std::move(*backend));
  std::_Exit(EXIT_SUCCESS);
}

[[noreturn]] void run_fork_server(os::UniqueFd channel, const ForkServer::SetUp& set_up) {
  std::ignore = std::signal(SIGCHLD, SIG_IGN);
  const pid_t self = ::getpid();
  for (ForkRequest fork_request;;) {
    auto received = os::receive_message(channel.get(), fork_request);
    if (!received) std::_Exit(EXIT_SUCCESS);
    // If the fork fails, the worker finds the control socket closed.
    if (::fork() != 0) continue;
    init_child("devgate-exec", self);
    channel = {};
    run_executor(std::move(received->descriptor), set_up);
  }
}

}  // namespace

SysResult<std::unique_ptr<ForkServer>> ForkServer::start(int exit_pipe, const SetUp& set_up) {
  os::SocketPair channel = TRY(os::make_channel());
  const pid_t worker = ::getpid();
  if (TRY(sys(::fork())) != 0) return std::make_unique<ForkServer>(std::move(channel.near));
  if (!os::drop_capabilities() || !os::close_all_but({exit_pipe, channel.far.get()})) {
    std::_Exit(EXIT_FAILURE);
  }
  init_child("devgate-nursery", worker);
  run_fork_server(std::move(channel.far), set_up);
}

SysResult<os::UniqueFd> ForkServer::start_executor() const {
  os::SocketPair control = TRY(os::make_channel());
  TRY(os::send_message(channel_.get(), ForkRequest{}, control.far.get()));
  return std::move(control.near);
}

}  // namespace devgate::executor
