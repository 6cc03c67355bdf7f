#pragma once

#include <memory>

#include "proxy/gate/gate.h"
#include "proxy/grpc/connections.h"
#include "proxy/grpc/server.h"

namespace devgate {

// Makes the devgate.v1.Gate service. Both arguments must outlive it.
std::shared_ptr<grpc::Service> make_gate_service(Gate& gate, const Connections& connections);

}  // namespace devgate
