#include "proxy/escort/visit.h"

#include <sys/eventfd.h>

#include "proxy/os/socket.h"
#include "proxy/os/waiting.h"

namespace devgate::escort {

SysResult<Visit> receive_visit(int socket) {
  Visit visit;
  visit.connection = TRY(accept_from(socket));
  visit.group = TRY(peer_of(visit.connection.get())).gid;
  Control said;
  if (auto received = receive_message(visit.connection.get(), said)) {
    visit.control = said;
    visit.listener = std::move(received->descriptor);
  }
  return visit;
}

void CallerVisit::await(int socket) {
  SysResult<Visit> visit = receive_visit(socket);
  if (visit) {
    visit->listener = {};
    visit->is_callers = true;
  }
  promised_.set_value(std::move(visit));
  ::shutdown(socket, SHUT_RDWR);
  ::eventfd_write(arrival(), 1);
}

SysResult<Visit> CallerVisit::take() {
  take_count(arrival());
  return visit_.get();
}

}  // namespace devgate::escort
