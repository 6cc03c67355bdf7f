// Runs a command in a sandbox that a broker has made ready.
#pragma once

#include "proxy/broker/folder.h"
#include "proxy/launch/options.h"
#include "proxy/launch/user.h"

namespace devgate {

// Whom root runs a command as.
struct Identity {
  User user;
  uid_t tenant_id = 0;  // from id_of_tenant
  std::string account;  // a name for that id, if it is the user's
};

struct Finished {
  Result<int> exit_code;
  Counters counters;
};

// Returns once the sandbox is gone and its devices are free. `identity` is set when root launches.
// For a mapped user, devgate-launch does the starting.
Finished launch(const SandboxFolder& folder, const LaunchOptions& options,
                const std::optional<Identity>& identity);

}  // namespace devgate
