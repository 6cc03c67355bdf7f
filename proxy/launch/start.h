// Starts a sandbox's init in its namespaces, and has the escort attach to it.
#pragma once

#include <chrono>
#include <functional>

#include "proxy/launch/root.h"
#include "proxy/launch/user.h"

namespace devgate {

struct Prepared {
  Root root;
  LaunchOptions options;
};

using EnterUserNamespace = std::function<Result<>(const std::optional<User>&)>;

struct Launcher {
  std::optional<User> user;
  std::vector<gid_t> more_groups;  // that `prepare` may add to the user's
  std::vector<int> descriptors;    // that it needs
  std::chrono::milliseconds patience = std::chrono::minutes(1);  // a file system may hang
  // It runs in a child, and calls its argument once. That child stays outside as init's parent.
  std::function<Result<Prepared>(const EnterUserNamespace&)> prepare;
};

// Init is under its filter, and waits to be told to run the command.
struct Started {
  pid_t parent = 0;  // of init
  pid_t init = 0;
  UniqueFd listener;
  UniqueFd channel;  // takes SignalOrders, and gives the exit code; init exits if it is closed
};

Result<Started> start_init(const SandboxFolder& folder, const Launcher& launcher);

// `escort` is a new connection to the control socket. The command starts.
Result<> attach_and_run(Started& started, int escort);

}  // namespace devgate
