// A connection to one of the supervisor's sockets, and the one message that it carries.
#pragma once

#include <future>

#include "proxy/escort/protocol.h"

namespace devgate::escort {

struct Visit {
  UniqueFd connection;
  gid_t group = 0;  // the peer's
  Control control;  // kEnd if the peer hung up, or sent a malformed message
  UniqueFd listener;
  bool is_callers = false;
};

// Accepts a connection, and waits for its message with no timeout.
SysResult<Visit> receive_visit(int socket);

// A non-root user could stay silent, or send a file whose close never returns. That user therefore
// gets one connection, on a separate socket and thread, and cannot keep the sandbox from ending.
class CallerVisit {
 public:
  explicit CallerVisit(UniqueFd eventfd) : arrival_(std::move(eventfd)) {}

  void await(int socket);

  int arrival() const { return arrival_.get(); }  // readable once `take` will not block
  SysResult<Visit> take();

 private:
  UniqueFd arrival_;
  std::promise<SysResult<Visit>> promised_;
  std::future<SysResult<Visit>> visit_ = promised_.get_future();
};

}  // namespace devgate::escort
