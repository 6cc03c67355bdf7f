// Turns one call's messages into requests, and their outcomes into responses.
#pragma once

#include <functional>

#include "devgate/v1/gate.pb.h"
#include "proxy/gate/gate.h"
#include "proxy/handles/message_caller.h"

namespace devgate {

class Session {
 public:
  Session(Gate& gate, Connection& connection, std::function<bool()> cancelled)
      : gate_(gate), connection_(connection), cancelled_(std::move(cancelled)) {}

  Connection& connection() const { return connection_; }
  bool cancelled() const { return cancelled_(); }

  // Sets the response's `error` if the request fails.
  template <class Asked, class Response>
  void answer(const Asked& asked, Response& response) {
    if (const Checked<> done = serve(asked, response); !done) {
      describe_error(done.error(), *response.mutable_error());
    }
  }

  void list_devices(v1::ListDevicesResponse& response) const;

 private:
  static void describe_error(const Refusal& refusal, v1::Error& error);

  Checked<> serve(const v1::OpenRequest& asked, v1::OpenResponse& response);
  Checked<> serve(const v1::CloseRequest& asked, v1::CloseResponse& response);
  Checked<> serve(const v1::IoctlRequest& asked, v1::IoctlResponse& response);
  Checked<> serve(const v1::ReadRequest& asked, v1::ReadResponse& response);
  Checked<> serve(const v1::WriteRequest& asked, v1::WriteResponse& response);
  Checked<> serve(const v1::MapRequest& asked, v1::MapResponse& response);
  Checked<> serve(const v1::UnmapRequest& asked, v1::UnmapResponse& response);
  Checked<> serve(const v1::AllocateBufferRequest& asked, v1::AllocateBufferResponse& response);
  Checked<> serve(const v1::CreateEventRequest& asked, v1::CreateEventResponse& response);

  Checked<FileRef> file(int32_t handle) const;
  Checked<int32_t> submit_for_handle(const Request& request);
  Outcome transfer(int32_t handle, bool write, Extent offsets, std::span<std::byte> data);

  Gate& gate_;
  Connection& connection_;
  std::function<bool()> cancelled_;
};

}  // namespace devgate
