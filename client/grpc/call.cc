#include "client/grpc/call.h"

#include <fcntl.h>
#include <grpc/byte_buffer_reader.h>
#include <grpc/grpc_posix.h>
#include <grpc/grpc_security.h>

#include <algorithm>
#include <array>
#include <atomic>

namespace devgate::library {
namespace {

gpr_timespec never() { return gpr_inf_future(GPR_CLOCK_MONOTONIC); }

std::string_view text_of(const grpc_slice& slice) {
  const void* start = GRPC_SLICE_START_PTR(slice);
  return {static_cast<const char*>(start), GRPC_SLICE_LENGTH(slice)};
}

}  // namespace

Status Channel::connect(const std::string& path) {
  // A forked child cannot use gRPC: it would share its parent's epoll set, and lack its threads.
  static std::atomic<pid_t> user = 0;
  if (pid_t first = 0; !user.compare_exchange_strong(first, ::getpid()) && first != ::getpid()) {
    return failure(EOWNERDEAD, "client.forked",
                   "gRPC cannot be used in a child of fork once the parent has used it.");
  }
  RETURN_IF_FAILED(connect_to(path, SOCK_STREAM, socket_));
  const int given = ::fcntl(socket_.get(), F_DUPFD_CLOEXEC, 0);
  if (given < 0) return system_failure("dup");

  const SignalsBlocked blocked;
  grpc_init();  // never shut down, which would race with the host program's use and with exit
  grpc_channel_credentials* credentials = grpc_insecure_credentials_create();
  channel_ = grpc_channel_create_from_fd("devgate", given, credentials, nullptr);
  grpc_channel_credentials_release(credentials);
  return nullptr;
}

Channel::~Channel() {
  if (!channel_) return;
  grpc_channel_destroy(channel_);
  ::shutdown(socket_.get(), SHUT_RDWR);  // closing would leave the connection to any forked child
}

Call::Call(const Channel& channel, const std::string& method) {
  const grpc_slice path = grpc_slice_from_copied_string(("/devgate.v1.Gate/" + method).c_str());
  queue_ = grpc_completion_queue_create_for_pluck(nullptr);
  call_ = grpc_channel_create_call(channel.get(), nullptr, GRPC_PROPAGATE_DEFAULTS, queue_, path,
                                   nullptr, never(), nullptr);
  grpc_slice_unref(path);
}

Call::~Call() {
  grpc_byte_buffer_destroy(message_);
  grpc_slice_unref(details_);
  grpc_metadata_array_destroy(&headers_);
  grpc_metadata_array_destroy(&trailers_);
  grpc_call_unref(call_);
  grpc_completion_queue_shutdown(queue_);
  grpc_completion_queue_destroy(queue_);
}

Status Call::exchange(const std::string& request, std::string& response) {
  run(kSend | kClose | kReceive | kFinish, request);
  return take_response(response);
}

bool Call::send_part(std::string_view head, std::span<const std::byte> tail) {
  return run(kSend, head, tail);
}

Status Call::conclude(std::string& response) {
  run(kClose);
  run(kReceive | kFinish);
  return take_response(response);
}

Status Call::take_response(std::string& response) {
  RETURN_IF_FAILED(outcome());
  auto message = take_message();
  if (!message) return bad_answer("no message");
  response = std::move(*message);
  return nullptr;
}

void Call::send(const std::string& request) { run(kSend | kClose, request); }

std::optional<std::string> Call::receive() {
  run(kReceive);
  return take_message();
}

Status Call::finish() {
  run(kFinish);
  return outcome();
}

void Call::cancel() { grpc_call_cancel(call_, nullptr); }

// The caller sees a failed batch as a missing message or in the call's status.
bool Call::run(unsigned parts, std::string_view head, std::span<const std::byte> tail) {
  std::array<grpc_op, 6> ops{};
  size_t count = 0;
  const auto add = [&](grpc_op_type type) -> auto& {
    ops.at(count).op = type;
    return ops.at(count++).data;
  };
  grpc_byte_buffer* sent = nullptr;
  if (parts & kSend) {
    grpc_slice slice = grpc_slice_malloc(head.size() + tail.size());
    void* start = GRPC_SLICE_START_PTR(slice);
    head.copy(static_cast<char*>(start), head.size());
    std::copy_n(tail.data(), tail.size(), static_cast<std::byte*>(start) + head.size());
    sent = grpc_raw_byte_buffer_create(&slice, 1);
    grpc_slice_unref(slice);
    if (!std::exchange(has_begun_, true)) add(GRPC_OP_SEND_INITIAL_METADATA);
    add(GRPC_OP_SEND_MESSAGE).send_message.send_message = sent;
  }
  if (parts & kClose) add(GRPC_OP_SEND_CLOSE_FROM_CLIENT);
  if (parts & kReceive) {
    // Headers are not awaited with the send, since a stream's arrive only with its first message.
    if (!std::exchange(has_headers_, true)) {
      add(GRPC_OP_RECV_INITIAL_METADATA).recv_initial_metadata.recv_initial_metadata = &headers_;
    }
    add(GRPC_OP_RECV_MESSAGE).recv_message.recv_message = &message_;
  }
  if (parts & kFinish) {
    add(GRPC_OP_RECV_STATUS_ON_CLIENT).recv_status_on_client = {&trailers_, &code_, &details_};
  }
  const bool done =
      grpc_call_start_batch(call_, ops.data(), count, this, nullptr) == GRPC_CALL_OK &&
      grpc_completion_queue_pluck(queue_, this, never(), nullptr).success != 0;
  grpc_byte_buffer_destroy(sent);
  return done;
}

std::optional<std::string> Call::take_message() {
  grpc_byte_buffer_reader reader;
  if (!message_) return std::nullopt;
  std::string text;
  text.reserve(grpc_byte_buffer_length(message_));
  if (grpc_byte_buffer_reader_init(&reader, message_) == 0) return std::nullopt;
  for (grpc_slice* slice = nullptr; grpc_byte_buffer_reader_peek(&reader, &slice) != 0;) {
    text += text_of(*slice);
  }
  grpc_byte_buffer_reader_destroy(&reader);
  grpc_byte_buffer_destroy(std::exchange(message_, nullptr));
  return text;
}

Status Call::outcome() const {
  if (code_ == GRPC_STATUS_OK) return nullptr;
  const std::string details(text_of(details_));
  if (code_ == GRPC_STATUS_UNAVAILABLE) return disconnected(details);
  if (code_ == GRPC_STATUS_RESOURCE_EXHAUSTED) {
    return failure(EAGAIN, "client.busy", "The gate has too many calls at once.", details);
  }
  return bad_answer("gRPC status " + std::to_string(code_) + ": " + details);
}

}  // namespace devgate::library
