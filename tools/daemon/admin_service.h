#pragma once

#include <memory>

#include "proxy/grpc/server.h"
#include "tools/daemon/running.h"

namespace devgate {

// devgate.v1.Admin, for the connections of one caller. `running` outlives it.
std::shared_ptr<grpc::Service> make_admin_service(Running& running, Caller caller = {});

// The same, refusing every call: for users who are not mapped.
std::shared_ptr<grpc::Service> make_refusing_service();

}  // namespace devgate
