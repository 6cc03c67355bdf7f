#pragma once

#include "proxy/os/epoll.h"
#include "proxy/worker/gate/gate.h"

namespace devgate::frontend {

// Serves devgate.v1.Gate to the clients of `socket`. gRPC starts when the first one connects.
[[noreturn]] void serve_grpc_frontend(gate::Gate& gate, int socket, const os::Epoll& epoll);

}  // namespace devgate::frontend
