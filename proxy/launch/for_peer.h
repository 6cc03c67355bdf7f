// A mapped user's sandbox is started by devgate-launch, which is root. If the user owned its
// namespaces, the user's other processes could take the descriptors that are injected into it.
#pragma once

#include "proxy/ipc/sandbox_dir.h"
#include "proxy/launch/options.h"
#include "proxy/os/socket.h"

namespace devgate::launch {

struct Launched {
  os::UniqueFd supervisor;
  os::UniqueFd init;  // takes SignalMessages, and gives the exit code
  pid_t child = 0;    // init's parent, if this process started it
};

// If the other end closes with a message of ours unread, ECONNRESET comes before its last message.
template <class Message>
SysResult<os::Received> receive_past_reset(int socket, Message& message) {
  auto received = os::receive_message(socket, message);
  if (received || received.error() != Errno{ECONNRESET}) return received;
  return os::receive_message(socket, message);
}

// The broker calls this. devgate-launch then waits briefly for the user at the launch socket.
Result<> start_launcher(const ipc::SandboxDir& dir, uid_t peer_uid);

// The user's `devgate run` calls this. The command gets this process's standard streams.
Result<Launched> ask_to_launch(const ipc::SandboxDir& dir, const LaunchOptions& options);

// The main function of devgate-launch, which exits once the command runs.
Result<> launch_for_peer(int broker);

}  // namespace devgate::launch
