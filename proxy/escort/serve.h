// The escort's two services, each on a channel and a thread of its own.
#pragma once

#include <array>
#include <cstdint>

#include "proxy/escort/protocol.h"
#include "proxy/escort/sandbox.h"
#include "proxy/os/socket.h"

namespace devgate::escort {

struct Reply {
  std::array<uint64_t, 2> values{};
  UniqueFd descriptor;
};

// False once the worker has gone, or has broken the protocol.
template <class Handler>
bool answer_one(int channel, const Handler& handler) {
  Question question;
  const auto received = receive_message(channel, question);
  if (!received) return false;
  const SysResult<Reply> reply = handler(question, received->descriptor);
  // Sending a descriptor can fail on a sound channel, when too many are in flight.
  const SysResult<> sent =
      reply ? send_message(channel, Answer{0, reply->values}, reply->descriptor.get())
            : tl::unexpected(reply.error());
  return sent || send_message(channel, Answer{sent.error().value, {}});
}

void serve_lookups(int channel, Sandbox& sandbox);

// `child_signals` reads SIGCHLD.
void serve_tracing(int channel, const Sandbox& sandbox, int child_signals);

}  // namespace devgate::escort
