// Copies to and from a DMA buffer over gRPC alone, in turns with their floor: the same bytes on a
// stream whose receiver drops them.

#include <grpcpp/create_channel.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include "devgate/v1/gate.grpc.pb.h"
#include "tests/bench/calls.h"
#include "tests/programs/library/rig.h"

namespace {

using namespace bench;
using namespace devgate::v1;
using rig::Must;

constexpr const char* kSocket = "unix:/tmp/bare.sock";

// A request's `offset` is the size of a piece.
class Bare final : public Gate::Service {
 public:
  explicit Bare(std::string_view bytes) : bytes_(bytes) {}

  grpc::Status ReadStream(grpc::ServerContext*, const ReadRequest* request,
                          grpc::ServerWriter<ReadResponse>* stream) override {
    ReadResponse piece;
    for (size_t at = 0; at < bytes_.size(); at += request->offset()) {
      piece.mutable_data()->assign(bytes_.substr(at, request->offset()));
      stream->Write(piece);
    }
    return grpc::Status::OK;
  }

  grpc::Status WriteStream(grpc::ServerContext*, grpc::ServerReader<WriteRequest>* stream,
                           WriteResponse* response) override {
    for (WriteRequest piece; stream->Read(&piece);)
      response->set_written(response->written() + piece.data().size());
    return grpc::Status::OK;
  }

 private:
  std::string_view bytes_;
};

void ServeBare(size_t size) {
  const std::string bytes(size, 'b');
  Bare bare(bytes);
  grpc::ServerBuilder builder;
  builder.AddListeningPort(kSocket, grpc::InsecureServerCredentials()).RegisterService(&bare);
  builder.BuildAndStart()->Wait();
}

void ReadBare(Gate::Stub& bare, size_t size, size_t piece_size) {
  grpc::ClientContext context;
  context.set_wait_for_ready(true);
  ReadRequest request;
  request.set_offset(piece_size);
  const auto stream = bare.ReadStream(&context, request);
  size_t total = 0;
  for (ReadResponse piece; stream->Read(&piece);) total += piece.data().size();
  Expect(stream->Finish().ok() && total == size, "the bare read fell short");
}

void WriteBare(Gate::Stub& bare, std::string_view bytes, size_t piece_size) {
  grpc::ClientContext context;
  WriteResponse response;
  const auto stream = bare.WriteStream(&context, &response);
  WriteRequest piece;
  for (size_t at = 0; at < bytes.size(); at += piece_size) {
    piece.mutable_data()->assign(bytes.substr(at, piece_size));
    stream->Write(piece);
  }
  stream->WritesDone();
  Expect(stream->Finish().ok() && response.written() == bytes.size(), "the bare write fell short");
}

template <class Copy>
double BestOfPieces(const Copy& copy) {
  const auto time = [&](size_t piece_size) { return Time([&] { copy(piece_size); }); };
  return std::min({time(64 << 10), time(256 << 10), time(1 << 20)});
}

void Run(size_t size, size_t rounds) {
  StartServer([&] { ServeBare(size); });  // before gRPC has threads to lose in a fork
  const auto bare = Gate::NewStub(grpc::CreateChannel(kSocket, grpc::InsecureChannelCredentials()));
  const auto platform = Must(rig::Platform::connect(rig::Transport::kGrpc));
  const auto device = Must(platform.open(platform.devices().at(0).nodes.at(0)));
  const auto buffer = Must(device.allocate(size));
  std::string sent(size, 'a');
  std::string back(size, 'z');
  const auto write = [&] { Must(buffer.write(0, std::as_bytes(std::span(sent)))); };
  const auto read = [&] { Must(buffer.read(0, std::as_writable_bytes(std::span(back)))); };
  ReadBare(*bare, size, 1 << 20);
  write();  // so that every page has been touched
  for (size_t round = 0; round < rounds; ++round) {
    for (size_t at = 0; at < size; at += 4099) sent[at] = static_cast<char>(at + round);
    const double bare_write = BestOfPieces([&](size_t piece) { WriteBare(*bare, sent, piece); });
    const double written = Time(write);
    const double bare_read = BestOfPieces([&](size_t piece) { ReadBare(*bare, size, piece); });
    const double taken = Time(read);
    Expect(sent == back, "the buffer does not hold what was written");
    Tell({{"write", written},
          {"read", taken},
          {"bare write", bare_write},
          {"bare read", bare_read}});
  }
}

}  // namespace

int main(int count, char** words) {
  return Report([&] {
    Expect(count == 3, "arguments: BYTES ROUNDS");
    Run(std::stoul(words[1]), std::stoul(words[2]));
  });
}
