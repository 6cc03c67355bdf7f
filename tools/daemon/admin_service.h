#pragma once

#include <memory>

#include "proxy/broker/broker.h"
#include "proxy/grpc/server.h"

namespace devgate {

// devgate.v1.Admin. `broker` outlives it.
std::shared_ptr<grpc::Service> make_admin_service(const Broker& broker);

}  // namespace devgate
