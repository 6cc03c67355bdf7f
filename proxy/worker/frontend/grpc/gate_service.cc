#include "proxy/worker/frontend/grpc/gate_service.h"

#include <array>

#include "devgate/v1/gate.grpc.pb.h"
#include "policy/base/cast.h"
#include "proxy/os/epoll.h"
#include "proxy/os/waiting.h"
#include "proxy/worker/frontend/grpc/session.h"

namespace devgate::frontend {
namespace {

using grpc::ServerContext;
using grpc::Status;
using grpc::StatusCode;

constexpr int kMaxBatch = 1024;
constexpr uint64_t kStreamedPiece = 256 << 10;  // small enough to stay in the client's cache
// gRPC's blocking interface cannot wake a handler whose call has been cancelled.
constexpr std::chrono::milliseconds kCancellationPeriod{250};

Status run_batch(Session& session, const v1::IoctlBatchRequest& batch,
                 v1::IoctlBatchResponse& response) {
  if (batch.calls_size() > kMaxBatch) {
    return {StatusCode::INVALID_ARGUMENT, "a batch holds at most 1024 calls"};
  }
  for (const v1::IoctlRequest& call : batch.calls()) {
    v1::IoctlResponse& result = *response.add_results();
    session.answer(call, result);
    if (result.has_error() && !batch.keep_going()) break;
  }
  return Status::OK;
}

Status read_in_pieces(Session& session, const v1::ReadRequest& asked,
                      grpc::ServerWriter<v1::ReadResponse>& stream) {
  v1::ReadRequest piece = asked;
  v1::ReadResponse response;
  for (uint64_t left = asked.length(); left > 0; left -= response.data().size()) {
    piece.set_length(std::min(left, kStreamedPiece));
    response.Clear();
    session.answer(piece, response);
    if (!stream.Write(response)) return Status::CANCELLED;
    if (response.data().empty()) break;
    piece.set_offset(piece.offset() + response.data().size());  // the read checked this sum
  }
  return Status::OK;
}

Status write_in_pieces(Session& session, grpc::ServerReader<v1::WriteRequest>& stream,
                       v1::WriteResponse& response) {
  uint64_t total = 0;
  for (v1::WriteRequest piece; stream.Read(&piece);) {
    response.Clear();
    session.answer(piece, response);
    total += response.written();
    if (response.has_error() || response.written() < piece.data().size()) break;
  }
  response.set_written(total);
  return Status::OK;
}

Status watch(Session& session, const v1::WatchInterruptsRequest& asked,
             grpc::ServerWriter<v1::Interrupt>& stream) {
  const auto epoll = os::Epoll::make();
  if (!epoll) return {StatusCode::RESOURCE_EXHAUSTED, describe(epoll.error())};
  if (asked.events().empty()) return {StatusCode::INVALID_ARGUMENT, "no event is named"};
  std::map<int32_t, std::shared_ptr<EventFile>> events;
  for (const int32_t handle : asked.events()) {
    const auto event = session.connection().find<EventFile>(handle);
    if (!event) return {StatusCode::NOT_FOUND, "no event has handle " + std::to_string(handle)};
    if (events.emplace(handle, event).second &&
        !epoll->add(event->eventfd.get(), EPOLLIN, as_register(handle))) {
      return {StatusCode::RESOURCE_EXHAUSTED, "the event cannot be watched"};
    }
  }
  const auto is_open = [&](const auto& entry) { return session.connection().holds(entry.first); };
  std::array<epoll_event, 16> room{};
  do {
    const auto fired = epoll->wait(room, kCancellationPeriod);
    if (session.cancelled()) break;  // what has not been read is left for the next watcher
    for (const epoll_event& ready : fired) {
      v1::Interrupt interrupt;
      interrupt.set_event(low_int(ready.data.u64));
      interrupt.set_count(os::take_count(events.at(interrupt.event())->eventfd.get()));
      if (interrupt.count() > 0 && !stream.Write(interrupt)) return Status::CANCELLED;
    }
  } while (std::ranges::all_of(events, is_open));
  return Status::OK;
}

class GateService final : public v1::Gate::Service {
 public:
  GateService(gate::Gate& gate, const Connections& connections)
      : gate_(gate), connections_(connections) {}

  Status ListDevices(ServerContext* context, const v1::ListDevicesRequest* /*asked*/,
                     v1::ListDevicesResponse* response) override {
    return in_session(context, [&](Session& session) {
      session.list_devices(*response);
      return Status::OK;
    });
  }

#define DEVGATE_UNARY(Name)                                           \
  Status Name(ServerContext* context, const v1::Name##Request* asked, \
              v1::Name##Response* response) override {                \
    return unary(context, *asked, *response);                         \
  }
  DEVGATE_UNARY(Open)
  DEVGATE_UNARY(Close)
  DEVGATE_UNARY(Ioctl)
  DEVGATE_UNARY(Read)
  DEVGATE_UNARY(Write)
  DEVGATE_UNARY(Map)
  DEVGATE_UNARY(Unmap)
  DEVGATE_UNARY(AllocateBuffer)
  DEVGATE_UNARY(CreateEvent)
#undef DEVGATE_UNARY

  Status IoctlBatch(ServerContext* context, const v1::IoctlBatchRequest* asked,
                    v1::IoctlBatchResponse* response) override {
    return in_session(context,
                      [&](Session& session) { return run_batch(session, *asked, *response); });
  }

  Status IoctlStream(
      ServerContext* context,
      grpc::ServerReaderWriter<v1::IoctlResponse, v1::IoctlRequest>* stream) override {
    return in_session(context, [&](Session& session) {
      for (v1::IoctlRequest asked; stream->Read(&asked);) {
        v1::IoctlResponse response;
        session.answer(asked, response);
        if (!stream->Write(response)) return Status::CANCELLED;
      }
      return Status::OK;
    });
  }

  Status ReadStream(ServerContext* context, const v1::ReadRequest* asked,
                    grpc::ServerWriter<v1::ReadResponse>* stream) override {
    return in_session(context,
                      [&](Session& session) { return read_in_pieces(session, *asked, *stream); });
  }

  Status WriteStream(ServerContext* context, grpc::ServerReader<v1::WriteRequest>* stream,
                     v1::WriteResponse* response) override {
    return in_session(
        context, [&](Session& session) { return write_in_pieces(session, *stream, *response); });
  }

  Status WatchInterrupts(ServerContext* context, const v1::WatchInterruptsRequest* asked,
                         grpc::ServerWriter<v1::Interrupt>* stream) override {
    return in_session(context, [&](Session& session) { return watch(session, *asked, *stream); });
  }

 private:
  Status in_session(ServerContext* context, const std::function<Status(Session&)>& work) {
    const auto connection = connections_.find(context->peer());
    if (!connection) return {StatusCode::UNAVAILABLE, "the connection has ended"};
    Session session(gate_, *connection, [context] { return context->IsCancelled(); });
    return work(session);
  }

  template <class Asked, class Response>
  Status unary(ServerContext* context, const Asked& asked, Response& response) {
    return in_session(context, [&](Session& session) {
      session.answer(asked, response);
      return Status::OK;
    });
  }

  gate::Gate& gate_;
  const Connections& connections_;
};

}  // namespace

std::shared_ptr<grpc::Service> make_gate_service(gate::Gate& gate, const Connections& connections) {
  return std::make_shared<GateService>(gate, connections);
}

}  // namespace devgate::frontend
