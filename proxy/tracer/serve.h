// The tracer's two services, each on a channel and a thread of its own.
#pragma once

#include "proxy/ipc/tracer_protocol.h"
#include "proxy/os/file_owner.h"
#include "proxy/tracer/sandbox.h"

namespace devgate::tracer {

// A channel to the worker.
struct Channel {
  int socket = -1;
  int carrier = -1;
};

// Returns false once the worker has gone, or has broken the protocol.
template <class Handler>
bool serve_one(Channel channel, const Handler& handler) {
  RequestMessage request;
  const auto received = os::receive_message(channel.socket, request);
  if (!received) return false;
  const SysResult<ipc::Reply> reply =
      handler(request, os::owner_of(channel.carrier), received->descriptor);
  if (reply && replies_with_task(request.op))
    os::set_owner(channel.carrier, low_int(reply->values[0]));
  return ipc::send_reply(channel.socket, reply).has_value();
}

// `map_files` is the channel that map_files.h describes.
void serve_lookups(Channel channel, Sandbox& sandbox, int map_files);

// `child_signals` reads SIGCHLD.
void serve_tracing(Channel channel, const Sandbox& sandbox, int child_signals);

}  // namespace devgate::tracer
