#include "proxy/escort/visit.h"

#include <sys/eventfd.h>

#include "proxy/os/listener.h"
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
    UniqueFd& brought = received->descriptor;
    if (Listener::is_one(brought.get())) visit.listener = std::move(brought);
  }
  return visit;
}

void CallerVisit::await(int socket) {
  promised_.set_value(receive_visit(socket));
  ::shutdown(socket, SHUT_RDWR);
  ::eventfd_write(arrival(), 1);
}

SysResult<Visit> CallerVisit::take() {
  take_count(arrival());
  return visit_.get();
}

}  // namespace devgate::escort
