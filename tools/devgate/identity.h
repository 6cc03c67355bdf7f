// The user as whom root's `devgate run` runs its command.
#pragma once

#include "policy/base/result.h"
#include "proxy/launch/launch.h"
#include "tools/common/run_options.h"

namespace devgate::cli {

struct Account {
  launch::User user;
  std::string name;  // empty if the user database has none
  std::string home;
};

// Gives the user that --user names, or else the one who ran sudo, unless --tenant names another
// user's tenant. Gives nothing if the tenant's own uid is to be used, or if we are not root.
Result<std::optional<Account>> chosen_account(const common::RunOptions& options);

// Root calls this once the broker has named the sandbox's tenant. It sets HOME, USER and LOGNAME to
// match, unless `environment` has them.
Result<launch::Identity> identity_for(const std::optional<Account>& chosen,
                                      const std::string& tenant, policy::Environment& environment);

}  // namespace devgate::cli
