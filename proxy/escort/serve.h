// The tracer's two services, each on a channel and a thread of its own.
#pragma once

#include "proxy/escort/protocol.h"
#include "proxy/escort/sandbox.h"
#include "proxy/os/file_owner.h"

namespace devgate::escort {

// A channel to the worker.
struct Channel {
  int socket = -1;
  int carrier = -1;
};

// Returns false once the worker has gone, or has broken the protocol.
template <class Handler>
bool answer_one(Channel channel, const Handler& handler) {
  Question question;
  const auto received = receive_message(channel.socket, question);
  if (!received) return false;
  const SysResult<Reply> reply = handler(question, owner_of(channel.carrier), received->descriptor);
  if (reply && answers_with_task(question.op))
    set_owner(channel.carrier, low_int(reply->values[0]));
  return send_answer(channel.socket, reply).has_value();
}

// `map_files` is the channel that map_files.h describes.
void serve_lookups(Channel channel, Sandbox& sandbox, int map_files);

// `child_signals` reads SIGCHLD.
void serve_tracing(Channel channel, const Sandbox& sandbox, int child_signals);

}  // namespace devgate::escort
