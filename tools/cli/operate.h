// The commands with which an operator looks at and manages a host. Each gives what to print.
#pragma once

#include <string>

#include "policy/result.h"

namespace devgate {

Result<std::string> show_devices(bool json);
Result<std::string> show_status(bool json);
Result<std::string> revoke_sandbox(const std::string& sandbox, bool json);
Result<std::string> reset_devices(const std::string& spec, bool new_tenant, bool json);
Result<std::string> reload_daemon(bool dry_run, bool json);

}  // namespace devgate
