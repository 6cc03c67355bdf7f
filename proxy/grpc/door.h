#pragma once

#include "proxy/gate/gate.h"
#include "proxy/os/epoll.h"

namespace devgate {

// Serves devgate.v1.Gate to whoever connects to `socket`. gRPC starts with the first of them.
[[noreturn]] void serve_grpc_door(Gate& gate, int socket, const Epoll& epoll);

}  // namespace devgate
