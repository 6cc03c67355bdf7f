// Turns one call's messages into requests, and their outcomes into responses.
#pragma once

#include <functional>

#include "devgate/v1/gate.pb.h"
#include "proxy/worker/frontend/handles/message_caller.h"
#include "proxy/worker/gate/gate.h"

namespace devgate::frontend {

class Session {
 public:
  Session(gate::Gate& gate, Connection& connection, std::function<bool()> cancelled)
      : gate_(gate), connection_(connection), cancelled_(std::move(cancelled)) {}

  Connection& connection() const { return connection_; }
  bool cancelled() const { return cancelled_(); }

  // Sets the response's `error` if the request fails.
  template <class RequestProto, class Response>
  void answer(const RequestProto& request_proto, Response& response) {
    if (const Checked<> done = serve(request_proto, response); !done) {
      describe_error(done.error(), *response.mutable_error());
    }
  }

  void list_devices(v1::ListDevicesResponse& response) const;

 private:
  static void describe_error(const Refusal& refusal, v1::Error& error);

  Checked<> serve(const v1::OpenRequest& request_proto, v1::OpenResponse& response);
  Checked<> serve(const v1::CloseRequest& request_proto, v1::CloseResponse& response);
  Checked<> serve(const v1::IoctlRequest& request_proto, v1::IoctlResponse& response);
  Checked<> serve(const v1::ReadRequest& request_proto, v1::ReadResponse& response);
  Checked<> serve(const v1::WriteRequest& request_proto, v1::WriteResponse& response);
  Checked<> serve(const v1::MapRequest& request_proto, v1::MapResponse& response);
  Checked<> serve(const v1::UnmapRequest& request_proto, v1::UnmapResponse& response);
  Checked<> serve(const v1::AllocateBufferRequest& request_proto,
                  v1::AllocateBufferResponse& response);
  Checked<> serve(const v1::CreateEventRequest& request_proto, v1::CreateEventResponse& response);

  Checked<gate::FileRef> file(int32_t handle) const;
  Checked<int32_t> submit_for_handle(const gate::Request& request);
  gate::Outcome transfer(int32_t handle, bool write, Extent offsets, std::span<std::byte> data);

  gate::Gate& gate_;
  Connection& connection_;
  std::function<bool()> cancelled_;
};

}  // namespace devgate::frontend
