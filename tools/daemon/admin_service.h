#pragma once

#include <memory>

#include "proxy/grpc/server.h"
#include "tools/daemon/running.h"

namespace devgate {

// Serves devgate.v1.Admin for the connections of one peer. `daemon_state` must outlive the service.
std::shared_ptr<grpc::Service> make_admin_service(Running& running, Caller caller = {});

}  // namespace devgate
