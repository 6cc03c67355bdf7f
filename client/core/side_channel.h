// The ring's socket, which carries rare requests and those that pass a descriptor.
#pragma once

#include <mutex>

#include "client/core/transport.h"
#include "proto/ring.h"

namespace devgate::library {

// The failure that a negative result and its text stand for.
Status refusal(int64_t result, const ring::ErrorText& text);

class SideChannel {
 public:
  struct Reply {
    ring::ReplyMessage answer;
    Fd fd;
  };

  explicit SideChannel(Fd socket) : socket_(std::move(socket)) {}
  SideChannel(const SideChannel&) = delete;
  SideChannel& operator=(const SideChannel&) = delete;
  // A forked child would keep the connection open if the socket were only closed.
  ~SideChannel() { ::shutdown(socket_.get(), SHUT_RDWR); }

  Status ask(const ring::RequestMessage& request, Reply& reply);
  Status ask_for_descriptor(const ring::RequestMessage& request, Reply& reply);
  Status list_devices(std::vector<devgate_info>& devices);

  pollfd hangup() const { return {socket_.get(), POLLRDHUP, 0}; }

 private:
  std::mutex turn_;  // one request at a time, since replies carry no id
  Fd socket_;
};

}  // namespace devgate::library
