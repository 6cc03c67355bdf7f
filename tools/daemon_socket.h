#pragma once

#include <cstdlib>
#include <string>

namespace devgate {

// Where devgated listens, and where tools look for it.
inline std::string daemon_socket() {
  const char* chosen = ::secure_getenv("DEVGATE_SOCKET");
  return chosen != nullptr && *chosen != '\0' ? chosen : "/run/devgate/admin.sock";
}

}  // namespace devgate
