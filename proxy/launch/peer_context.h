// What a command would inherit if a mapped user's `devgate run` were its parent.
#pragma once

#include "proxy/launch/user.h"

namespace devgate::launch {

struct Peer {
  pid_t process = 0;
  User user;
};

SysResult<Peer> peer_at(int socket);

// Takes on the peer's cgroups, resource limits, priority, CPUs, and network and mount namespaces.
// The user may control every path after this, so root must open nothing more.
Result<> inherit_peer_context(const Peer& peer);

}  // namespace devgate::launch
