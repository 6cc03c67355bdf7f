// A gRPC server, with reflection and health, that is handed connections already accepted. That is
// the only way to learn who is at the other end.
#pragma once

#include <memory>
#include <string>

#include "proxy/os/fd.h"

namespace grpc {
class Server;
class Service;
}  // namespace grpc

namespace devgate {

class GrpcServer {
 public:
  // `service` outlives the server.
  explicit GrpcServer(grpc::Service& service);
  GrpcServer(const GrpcServer&) = delete;
  GrpcServer& operator=(const GrpcServer&) = delete;
  GrpcServer(GrpcServer&&) = delete;
  GrpcServer& operator=(GrpcServer&&) = delete;
  ~GrpcServer();

  // What ServerContext::peer() gives for calls on this socket.
  static std::string peer_name(const UniqueFd& socket);

  // The socket is non-blocking.
  void serve(UniqueFd socket);

 private:
  std::unique_ptr<grpc::Server> server_;
};

}  // namespace devgate
