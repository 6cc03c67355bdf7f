// Where devgated listens, and whether this host is meant to have one.
#pragma once

#include <string>

namespace devgate::common {

inline constexpr const char* kDefaultSocket = "/run/devgate/admin.sock";

// What $DEVGATE_SOCKET holds. Empty if it is not set.
std::string named_socket();

// The settings file that sets up this host's daemon. Empty if there is none.
std::string host_config();

struct DaemonAddress {
  std::string socket;
  std::string evidence;  // why a daemon should answer there; empty if none is set up
};

// If in doubt, this assumes a daemon, since a command without one skips the site's policies.
DaemonAddress locate_daemon();

// The socket at which root waits to record a container from its start. Empty for an invalid id.
inline std::string awaiting_socket(const std::string& daemon, const std::string& container) {
  if (container.empty() || container.find('/') != std::string::npos) return "";
  return daemon + ".awaiting-" + container;
}

}  // namespace devgate::common
