#include "proxy/ipc/grpc/server.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <grpcpp/server_posix.h>

#include <chrono>

namespace devgate::ipc {

GrpcServer::GrpcServer(grpc::Service& service, const ServerLimits& limits) {
  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  grpc::ServerBuilder builder;
  builder.RegisterService(&service);
  builder.SetMaxReceiveMessageSize(limits.message_bytes);
  builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, limits.calls_per_connection);
  builder.SetResourceQuota(
      grpc::ResourceQuota().SetMaxThreads(limits.threads).Resize(limits.buffered_bytes));
  // A small compressed message could unpack to any size.
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_DEFLATE, false);
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_GZIP, false);
  server_ = builder.BuildAndStart();
}

GrpcServer::~GrpcServer() {
  server_->Shutdown(std::chrono::system_clock::now() + std::chrono::seconds(1));
}

std::string GrpcServer::peer_name(const os::UniqueFd& socket) {
  return "fd:" + std::to_string(socket.get());
}

void GrpcServer::serve(os::UniqueFd socket) {
  grpc::AddInsecureChannelFromFd(server_.get(), socket.release());
}

}  // namespace devgate::ipc
