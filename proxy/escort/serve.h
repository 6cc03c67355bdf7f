// The escort's two services, each on a channel and a thread of its own.
#pragma once

#include <array>
#include <cstdint>

#include "proxy/escort/protocol.h"
#include "proxy/escort/task.h"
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
  if (!receive_message(channel, question)) return false;
  const SysResult<Reply> reply = handler(question);
  if (!reply) return send_message(channel, Answer{reply.error().value, {}}).has_value();
  return send_message(channel, Answer{0, reply->values}, reply->descriptor.get()).has_value();
}

void serve_lookups(int channel, const Sandbox& sandbox);

// `child_signals` reads SIGCHLD.
void serve_tracing(int channel, const Sandbox& sandbox, int child_signals);

}  // namespace devgate::escort
