// The gRPC frontend, and its floor: the same messages, echoed by a server that does nothing else.

#include <grpcpp/create_channel.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <cstdlib>
#include <cstring>

#include "devgate/v1/gate.grpc.pb.h"
#include "tests/bench/calls.h"

namespace {

using namespace bench;
using namespace devgate::v1;

constexpr int kBatch = 64;

class Echo final : public Gate::Service {
 public:
  grpc::Status Ioctl(grpc::ServerContext*, const IoctlRequest* request,
                     IoctlResponse* response) override {
    response->set_data(request->data());
    return grpc::Status::OK;
  }
};

void ServeEcho(const std::string& path) {
  Echo echo;
  grpc::ServerBuilder builder;
  builder.AddListeningPort("unix:" + path, grpc::InsecureServerCredentials());
  builder.RegisterService(&echo);
  const auto server = builder.BuildAndStart();
  Expect(server != nullptr, "the echo server did not start");
  server->Wait();
}

std::unique_ptr<Gate::Stub> Connect(const std::string& path) {
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);  // the echo may not listen yet
  const auto channel =
      grpc::CreateCustomChannel("unix:" + path, grpc::InsecureChannelCredentials(), arguments);
  Expect(channel->WaitForConnected(std::chrono::system_clock::now() + kDeviceTimeout),
         "could not connect");
  return Gate::NewStub(channel);
}

void ExpectOk(const grpc::Status& status) {
  if (!status.ok()) throw std::runtime_error("gRPC: " + status.error_message());
}

void ExpectOk(const Error& error) {
  if (error.code() != 0)
    throw std::system_error(error.code(), std::generic_category(), error.rule());
}

void ExpectAnswer(const IoctlResponse& response, const Options& options) {
  ExpectOk(response.error());
  uint64_t size = 0;
  Expect(response.data().size() == sizeof size, "the answer has the wrong length");
  std::memcpy(&size, response.data().data(), sizeof size);
  ExpectSize(size, options);
}

IoctlRequest SizeRequest(int handle, uint64_t content) {
  IoctlRequest request;
  request.set_handle(handle);
  request.set_request(BLKGETSIZE64);
  request.set_data(&content, sizeof content);
  return request;
}

int OpenNode(Gate::Stub& gate, const std::string& node) {
  OpenRequest request;
  request.set_path(node);
  request.set_access(ACCESS_READ_WRITE);
  grpc::ClientContext context;
  OpenResponse response;
  ExpectOk(gate.Open(&context, request, &response));
  ExpectOk(response.error());
  return response.handle();
}

void MeasureUnary(Gate::Stub& gate, const IoctlRequest& request, const Options& options) {
  Measure(options, [&] {
    grpc::ClientContext context;
    IoctlResponse response;
    ExpectOk(gate.Ioctl(&context, request, &response));
    ExpectAnswer(response, options);
  });
}

void MeasureStream(Gate::Stub& gate, const IoctlRequest& request, const Options& options) {
  grpc::ClientContext context;
  const auto stream = gate.IoctlStream(&context);
  Measure(options, [&] {
    IoctlResponse response;
    Expect(stream->Write(request) && stream->Read(&response), "the stream ended");
    ExpectAnswer(response, options);
  });
  stream->WritesDone();
  ExpectOk(stream->Finish());
}

void MeasureBatch(Gate::Stub& gate, const IoctlRequest& request, const Options& options) {
  IoctlBatchRequest batch;
  for (int i = 0; i < kBatch; ++i) *batch.add_calls() = request;
  const auto call = [&] {
    grpc::ClientContext context;
    IoctlBatchResponse response;
    ExpectOk(gate.IoctlBatch(&context, batch, &response));
    for (const IoctlResponse& result : response.results()) ExpectAnswer(result, options);
    Expect(response.results_size() == kBatch, "the batch stopped early");
  };
  Measure(options, call, kBatch);
}

void Run(const Options& options) {
  if (options.mode == "echo") {
    StartServer([&] { ServeEcho(options.scratch); });  // before gRPC has threads to lose in a fork
    MeasureUnary(*Connect(options.scratch), SizeRequest(1, options.size), options);
    return;
  }
  const char* socket = std::getenv("DEVGATE_GATE_SOCKET");
  Expect(socket != nullptr, "this mode runs in a sandbox");
  const auto gate = Connect(socket);
  const std::map<std::string, decltype(&MeasureUnary)> modes{
      {"unary", MeasureUnary}, {"stream", MeasureStream}, {"batch", MeasureBatch}};
  modes.at(options.mode)(*gate, SizeRequest(OpenNode(*gate, options.node), 0), options);
}

}  // namespace

int main(int count, char** words) { return Main(count, words, Run); }
