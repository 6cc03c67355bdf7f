#pragma once

#include <memory>

#include "proxy/ipc/grpc/server.h"
#include "tools/devgated/daemon_state.h"

namespace devgate::daemon {

// Serves devgate.v1.Admin for the connections of one peer. `daemon_state` must outlive the service.
std::shared_ptr<grpc::Service> make_admin_service(DaemonState& daemon_state,
                                                  broker::PeerUid peer_uid = {});

}  // namespace devgate::daemon
