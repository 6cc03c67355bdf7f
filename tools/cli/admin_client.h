#pragma once

#include <string>

#include "proxy/broker/broker.h"

namespace devgate {

struct MadeSandbox {
  SandboxFolder folder;
  std::string audit_log;
};

// Has the daemon at `socket` make the sandbox. It lies in a module, since merely loading gRPC would
// double the time that a run with no daemon takes to start.
using CreateThroughDaemon = Result<MadeSandbox> (*)(const std::string& socket,
                                                    const SandboxRequest& request);
extern "C" const CreateThroughDaemon kCreateThroughDaemon;

}  // namespace devgate
