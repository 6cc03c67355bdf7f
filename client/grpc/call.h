// Calls of devgate.v1.Gate as raw bytes. They use gRPC's C core, which has no templates or inline
// state to mix with a host's.
#pragma once

#include <grpc/grpc.h>

#include <optional>
#include <span>

#include "client/core/os.h"

namespace devgate::library {

// A channel uses one socket. It never reconnects or closes when idle, which would lose the handles.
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

// Use a Call in one of three ways: exchange(); or send(), receive() until it is empty, and
// finish(); or send_part() for each message, and conclude().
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

  // Sends `head` followed by `tail` as one message. Returns false if the gate accepts no more.
  bool send_part(std::string_view head, std::span<const std::byte> tail);
  Status conclude(std::string& response);

  // From any thread.
  void cancel();

 private:
  enum Part : unsigned { kSend = 1, kClose = 2, kReceive = 4, kFinish = 8 };

  bool run(unsigned parts, std::string_view head = {}, std::span<const std::byte> tail = {});
  Status take_response(std::string& response);
  std::optional<std::string> take_message();
  Status outcome() const;

  grpc_completion_queue* queue_ = nullptr;
  grpc_call* call_ = nullptr;
  bool has_begun_ = false;
  bool has_headers_ = false;
  grpc_metadata_array headers_{};
  grpc_metadata_array trailers_{};
  grpc_byte_buffer* message_ = nullptr;
  grpc_status_code code_ = GRPC_STATUS_UNKNOWN;
  grpc_slice details_ = grpc_empty_slice();
};

}  // namespace devgate::library
