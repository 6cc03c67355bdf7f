#pragma once

#include <cstdlib>
#include <string>

namespace devgate {

// Where devgated listens, and where tools look for it.
inline std::string daemon_socket() {
  const char* chosen = ::secure_getenv("DEVGATE_SOCKET");
  return chosen != nullptr && *chosen != '\0' ? chosen : "/run/devgate/admin.sock";
}

// Where root waits to record a container from its start. Empty if that is no container's id.
inline std::string awaiting_socket(const std::string& daemon, const std::string& container) {
  if (container.empty() || container.find('/') != std::string::npos) return "";
  return daemon + ".awaiting-" + container;
}

}  // namespace devgate
