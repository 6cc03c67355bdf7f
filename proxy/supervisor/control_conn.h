// A connection to one of the supervisor's sockets, and the one message that it carries.
#pragma once

#include <future>

#include "proxy/ipc/supervisor_protocol.h"

namespace devgate::supervisor {

struct ControlConn {
  os::UniqueFd connection;
  gid_t group = 0;  // the peer's
  Control control;  // kEnd if the peer hung up, or sent a malformed message
  os::UniqueFd listener;
  bool from_peer = false;
};

// Accepts a connection, and waits for its message with no timeout.
SysResult<ControlConn> accept_control(int socket);

// A non-root user could stay silent, or send a file whose close never returns. That user therefore
// gets one connection, on a separate socket and thread, and cannot keep the sandbox from ending.
class PeerControlConn {
 public:
  explicit PeerControlConn(os::UniqueFd eventfd) : arrival_(std::move(eventfd)) {}

  void await(int socket);

  int arrival() const { return arrival_.get(); }  // readable once `take` will not block
  SysResult<ControlConn> take();

 private:
  os::UniqueFd arrival_;
  std::promise<SysResult<ControlConn>> promised_;
  std::future<SysResult<ControlConn>> conn_ = promised_.get_future();
};

}  // namespace devgate::supervisor
