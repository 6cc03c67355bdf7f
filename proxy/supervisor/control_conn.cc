#include "proxy/supervisor/control_conn.h"

#include <sys/eventfd.h>

#include "proxy/os/socket.h"
#include "proxy/os/waiting.h"

namespace devgate::supervisor {

SysResult<ControlConn> accept_control(int socket) {
  ControlConn conn;
  conn.connection = TRY(os::accept_from(socket));
  conn.group = TRY(os::peer_of(conn.connection.get())).gid;
  Control message;
  if (auto received = os::receive_message(conn.connection.get(), message)) {
    conn.control = message;
    conn.listener = std::move(received->descriptor);
  }
  return conn;
}

void PeerControlConn::await(int socket) {
  SysResult<ControlConn> conn = accept_control(socket);
  if (conn) {
    conn->listener = {};
    conn->from_peer = true;
  }
  promised_.set_value(std::move(conn));
  ::shutdown(socket, SHUT_RDWR);
  ::eventfd_write(arrival(), 1);
}

SysResult<ControlConn> PeerControlConn::take() {
  os::take_count(arrival());
  return conn_.get();
}

}  // namespace devgate::supervisor
