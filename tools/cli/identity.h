// Whom root's `devgate run` is for.
#pragma once

#include "proxy/launch/launch.h"
#include "tools/cli/run.h"

namespace devgate {

struct Account {
  User user;
  std::string name;  // empty if the user database has none
  std::string home;
};

// The one that --user names; or else the one who ran sudo, unless --tenant names another's tenant.
// Empty if that leaves the tenant's own uid, and without root.
Result<std::optional<Account>> chosen_account(const RunOptions& options);

// For root, once the broker has said whose sandbox it is. It sets HOME, USER and LOGNAME to match,
// unless `environment` has them.
Result<Identity> identity_for(const std::optional<Account>& chosen, const std::string& tenant,
                              Environment& environment);

}  // namespace devgate
