// The reply that the supervisor and the tracer send to any request.
#pragma once

#include <array>

#include "proxy/os/socket.h"

namespace devgate::ipc {

struct ReplyMessage {
  int64_t error = 0;
  std::array<uint64_t, 2> values{};
};

struct Reply {
  std::array<uint64_t, 2> values{};
  os::UniqueFd descriptor;
};

inline SysResult<> send_reply(int channel, const SysResult<Reply>& reply) {
  // Sending a descriptor can fail on a healthy channel, when too many are in flight.
  const SysResult<> sent =
      reply ? os::send_message(channel, ReplyMessage{0, reply->values}, reply->descriptor.get())
            : tl::unexpected(reply.error());
  return sent ? sent : os::send_message(channel, ReplyMessage{sent.error().value, {}});
}

inline SysResult<Reply> receive_reply(int channel) {
  ReplyMessage answer;
  os::Received received = TRY(os::receive_message(channel, answer));
  if (answer.error != 0) return fail(static_cast<int>(answer.error));
  return Reply{answer.values, std::move(received.descriptor)};
}

}  // namespace devgate::ipc
