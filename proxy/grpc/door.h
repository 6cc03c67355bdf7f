#pragma once

#include "proxy/gate/gate.h"
#include "proxy/os/epoll.h"

namespace devgate {

// Serves devgate.v1.Gate to the clients of `socket`. gRPC starts when the first one connects.
[[noreturn]] void serve_grpc_door(Gate& gate, int socket, const Epoll& epoll);

}  // namespace devgate
