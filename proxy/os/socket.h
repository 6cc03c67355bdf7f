// Unix sockets, and fixed-size messages that may carry one descriptor.
#pragma once

#include <sys/socket.h>

#include <chrono>
#include <span>
#include <string>
#include <utility>

#include "policy/base/cast.h"
#include "proxy/os/fd.h"

namespace devgate::os {

struct SocketPair {
  UniqueFd near;
  UniqueFd far;
};

SysResult<SocketPair> make_channel();
SysResult<SocketPair> make_stream();

// `far` is a listening socket, on which read and write fail at once; `near` is its one pending
// connection, which hangs up when the last copy of `far` is closed.
SysResult<SocketPair> make_hangup_pair();
// `near` hangs up as in make_hangup_pair, but `far` is readable while a message from `near` waits.
// `far` is never writable. Neither end blocks, and even without O_NONBLOCK a read of `far` waits
// for one tick at most.
SysResult<SocketPair> make_event_pair();

// Paths of any length work, given /proc.
SysResult<UniqueFd> listen_at(const std::string& path, int type, mode_t mode);
SysResult<UniqueFd> connect_to(const std::string& path, int type);
SysResult<UniqueFd> accept_from(int listener, int flags = 0);

template <class T>
SysResult<T> socket_option(int socket, int name) {
  T value{};
  socklen_t length = sizeof(value);
  TRY(sys(::getsockopt(socket, SOL_SOCKET, name, &value, &length)));
  return value;
}

inline SysResult<ucred> peer_of(int socket) { return socket_option<ucred>(socket, SO_PEERCRED); }
bool has_hung_up(int socket);
void await_hang_up(int socket);

struct Received {
  UniqueFd descriptor;
  pid_t sender = 0;  // known only after want_senders()
};

SysResult<> want_senders(int socket);
SysResult<> send_bytes(int socket, std::span<const std::byte> message, int descriptor);
// Sends on a stream. Gives ETIMEDOUT if the reader takes nothing for `stall`.
SysResult<> send_within(int socket, std::string_view bytes, std::chrono::milliseconds stall);
// Gives EPIPE at the end of the stream, and EBADMSG for a message of another size.
SysResult<Received> receive_bytes(int socket, std::span<std::byte> message);

template <class Message>
SysResult<> send_message(int socket, const Message& message, int descriptor = -1) {
  return send_bytes(socket, bytes_of(message), descriptor);
}

template <class Message>
SysResult<Received> receive_message(int socket, Message& message) {
  return receive_bytes(socket, bytes_of(message));
}

}  // namespace devgate::os
