#pragma once

#include <memory>

#include "proxy/ipc/grpc/server.h"
#include "proxy/worker/frontend/grpc/connections.h"
#include "proxy/worker/gate/gate.h"

namespace devgate::frontend {

// Makes the devgate.v1.Gate service. Both arguments must outlive it.
std::shared_ptr<grpc::Service> make_gate_service(gate::Gate& gate, const Connections& connections);

}  // namespace devgate::frontend
