// A connection to one of the escort's sockets, and the one thing that is said on it.
#pragma once

#include <future>

#include "proxy/escort/protocol.h"

namespace devgate::escort {

struct Visit {
  UniqueFd connection;
  gid_t group = 0;  // the visitor's
  Control control;  // kEnd if it hung up, or made no sense
  UniqueFd listener;
  bool is_callers = false;
};

// Waits for as long as the visitor likes.
SysResult<Visit> receive_visit(int socket);

// A caller could stay silent, or bring a file that takes for ever to close. It is heard on a socket
// and a thread of its own, and once, so that it cannot keep the sandbox from being ended.
class CallerVisit {
 public:
  explicit CallerVisit(UniqueFd eventfd) : arrival_(std::move(eventfd)) {}

  void await(int socket);

  int arrival() const { return arrival_.get(); }  // readable when there is one to take
  SysResult<Visit> take();

 private:
  UniqueFd arrival_;
  std::promise<SysResult<Visit>> promised_;
  std::future<SysResult<Visit>> visit_ = promised_.get_future();
};

}  // namespace devgate::escort
