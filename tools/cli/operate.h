// The commands with which an operator looks at and manages a host. Each gives what to print.
#pragma once

#include <string>

#include "tools/cli/admin.h"

namespace devgate {

Result<std::string> show_devices(Admin& admin, bool json);
Result<std::string> show_status(Admin& admin, bool json);
Result<std::string> revoke_sandbox(Admin& admin, const std::string& sandbox, bool json);
Result<std::string> reset_devices(Admin& admin, const std::string& spec, bool new_tenant,
                                  bool json);
Result<std::string> reload_daemon(Admin& admin, bool dry_run, bool json);

}  // namespace devgate
