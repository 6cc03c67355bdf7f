#pragma once

#include <string>

#include "proxy/broker/broker.h"

namespace devgate {

struct MadeSandbox {
  SandboxFolder folder;
  std::string audit_log;
};

// Has the daemon at `socket` make the sandbox.
Result<MadeSandbox> create_through_daemon(const std::string& socket, const SandboxRequest& request);

}  // namespace devgate
