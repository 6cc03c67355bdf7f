// Starts a sandbox's init in its namespaces, and has the supervisor attach to it.
#pragma once

#include <chrono>
#include <functional>

#include "proxy/launch/root.h"
#include "proxy/launch/user.h"

namespace devgate::launch {

struct Prepared {
  Root root;
  LaunchOptions options;
};

using EnterUserNamespace = std::function<Result<>(const std::optional<User>&)>;

struct Launcher {
  std::optional<User> user;
  std::vector<gid_t> more_groups;  // groups that `prepare` may add to the user's
  std::vector<int> descriptors;    // those that `prepare` needs
  std::chrono::milliseconds timeout = std::chrono::minutes(1);  // a file system may hang
  // This runs in a child, and calls its argument once. The child stays outside as init's parent.
  std::function<Result<Prepared>(const EnterUserNamespace&)> prepare;
};

// Init is under its filter, and waits to be told to run the command.
struct Started {
  pid_t parent = 0;  // of init
  pid_t init = 0;
  os::UniqueFd listener;
  os::UniqueFd channel;  // takes SignalMessages, and gives the exit code; init exits when it closes
};

Result<Started> start_init(const ipc::SandboxDir& dir, const Launcher& launcher);

// Takes a new connection to the supervisor's control socket, and starts the command.
Result<> attach_and_run(Started& started, int supervisor);

}  // namespace devgate::launch
