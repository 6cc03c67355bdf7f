// A gRPC server, with reflection and health, that is handed connections already accepted. That is
// the only way to learn who is at the other end.
#pragma once

#include <limits>
#include <memory>
#include <string>

#include "proxy/os/fd.h"

namespace grpc {
class Server;
class Service;
}  // namespace grpc

namespace devgate::ipc {

// The first two limits are per message and per connection. The others are for the whole server.
struct ServerLimits {
  int message_bytes = 4 << 20;
  int calls_per_connection = std::numeric_limits<int>::max();
  int threads = 128;
  size_t buffered_bytes = size_t{256} << 20;
};

class GrpcServer {
 public:
  // `service` outlives the server.
  explicit GrpcServer(grpc::Service& service, const ServerLimits& limits = {});
  GrpcServer(const GrpcServer&) = delete;
  GrpcServer& operator=(const GrpcServer&) = delete;
  GrpcServer(GrpcServer&&) = delete;
  GrpcServer& operator=(GrpcServer&&) = delete;
  ~GrpcServer();

  // What ServerContext::peer() gives for calls on this socket.
  static std::string peer_name(const os::UniqueFd& socket);

  // `socket` must be non-blocking.
  void serve(os::UniqueFd socket);

 private:
  std::unique_ptr<grpc::Server> server_;
};

}  // namespace devgate::ipc
