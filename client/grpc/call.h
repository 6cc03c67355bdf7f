// Calls of devgate.v1.Gate as raw bytes. They use gRPC's C core, which has no templates or inline
// state to mix with a host's.
#pragma once

#include <grpc/grpc.h>

#include <optional>

#include "client/library/os.h"

namespace devgate::library {

// One socket, never reconnected or dropped for idleness, since the handles would go with it.
class Channel {
 public:
  Channel() = default;
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  ~Channel();

  Status connect(const std::string& path);
  grpc_channel* get() const { return channel_; }

 private:
  Fd socket_;
  grpc_channel* channel_ = nullptr;
};

// Either exchange(), or else send(), receive() until it is empty, and finish().
class Call {
 public:
  Call(const Channel& channel, const std::string& method);
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call();

  Status exchange(const std::string& request, std::string& response);

  void send(const std::string& request);
  std::optional<std::string> receive();
  Status finish();
  // From any thread.
  void cancel();

 private:
  enum Part : unsigned { kSend = 1, kReceive = 2, kFinish = 4 };

  void run(unsigned parts, const std::string& request = {});
  std::optional<std::string> take_message();
  Status outcome() const;

  grpc_completion_queue* queue_ = nullptr;
  grpc_call* call_ = nullptr;
  bool has_headers_ = false;
  grpc_metadata_array headers_{};
  grpc_metadata_array trailers_{};
  grpc_byte_buffer* message_ = nullptr;
  grpc_status_code code_ = GRPC_STATUS_UNKNOWN;
  grpc_slice details_ = grpc_empty_slice();
};

}  // namespace devgate::library
