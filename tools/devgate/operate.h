// The commands with which an operator looks at and manages a host. Each gives what to print.
#pragma once

#include <string>

#include "tools/common/admin.h"

namespace devgate::cli {

Result<std::string> show_devices(common::Admin& admin, bool json);
Result<std::string> show_status(common::Admin& admin, bool json);
Result<std::string> revoke_sandbox(common::Admin& admin, const std::string& sandbox, bool json);
Result<std::string> reset_devices(common::Admin& admin, const std::string& spec, bool new_tenant,
                                  bool json);
Result<std::string> reload_daemon(common::Admin& admin, bool dry_run, bool json);

}  // namespace devgate::cli
