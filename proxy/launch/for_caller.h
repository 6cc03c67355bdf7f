// A mapped user's sandbox is started by devgate-launch, which is root. Had the user made its
// namespaces, their other processes could take the descriptors that are lent to it.
#pragma once

#include "proxy/broker/folder.h"
#include "proxy/launch/options.h"
#include "proxy/os/socket.h"

namespace devgate {

struct Launched {
  UniqueFd escort;
  UniqueFd init;    // takes SignalOrders, and gives the exit code
  pid_t child = 0;  // init's parent, if this process has started that
};

// If the other end has closed with a message of ours unread, ECONNRESET comes before what it sent.
template <class Message>
SysResult<Received> receive_past_reset(int socket, Message& message) {
  auto received = receive_message(socket, message);
  if (received || received.error() != Errno{ECONNRESET}) return received;
  return receive_message(socket, message);
}

// The broker's side. devgate-launch then waits a short while for `caller` at the launch socket.
Result<> start_launcher(const SandboxFolder& folder, uid_t caller);

// The user's side. The command gets this process's standard streams.
Result<Launched> ask_to_launch(const SandboxFolder& folder, const LaunchOptions& options);

// The whole life of devgate-launch, which exits once the command runs.
Result<> launch_for_caller(int broker);

}  // namespace devgate
