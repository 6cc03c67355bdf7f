// Runs a command in a sandbox that a broker has made ready.
#pragma once

#include "proxy/ipc/sandbox_dir.h"
#include "proxy/launch/options.h"
#include "proxy/launch/user.h"

namespace devgate::launch {

// The user as whom root runs a command.
struct Identity {
  User user;
  uid_t tenant_id = 0;  // from id_of_tenant
  std::string account;  // an account name for that id, if the command runs as it
};

struct Finished {
  Result<int> exit_code;
  ipc::Counters counters;
};

// Returns once the sandbox is gone and its devices are free. `identity` is set when root launches.
// A mapped user's command is started by devgate-launch.
Finished launch(const ipc::SandboxDir& dir, const LaunchOptions& options,
                const std::optional<Identity>& identity);

}  // namespace devgate::launch
