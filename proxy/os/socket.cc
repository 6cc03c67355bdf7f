#include "proxy/os/socket.h"

#include <poll.h>
#include <sys/un.h>

#include <array>
#include <cstring>
#include <filesystem>

#include "proxy/os/files.h"
#include "proxy/os/waiting.h"

namespace devgate::os {
namespace {

constexpr size_t kControlBytes = CMSG_SPACE(sizeof(int)) + CMSG_SPACE(sizeof(ucred));

struct Address {
  sockaddr_un name{AF_UNIX, {}};
  UniqueFd dir;

  sockaddr* generic() const { return pointer_to<sockaddr>(address_of(&name)); }
};

SysResult<Address> address_for(const std::filesystem::path& path) {
  Address address;
  std::string name = path;
  if (name.size() >= sizeof(address.name.sun_path)) {
    address.dir = TRY(open_file(path.parent_path(), O_PATH | O_DIRECTORY));
    name = "/proc/self/fd" / (std::to_string(address.dir.get()) / path.filename());
  }
  if (name.size() >= sizeof(address.name.sun_path)) return fail(ENAMETOOLONG);
  name.copy(address.name.sun_path, name.size());
  return address;
}

SysResult<UniqueFd> make_socket(int type) {
  return sys_fd(::socket(AF_UNIX, type | SOCK_CLOEXEC, 0));
}

SysResult<SocketPair> make_pair_of(int type) {
  std::array<int, 2> ends{};
  TRY(sys(::socketpair(AF_UNIX, type | SOCK_CLOEXEC, 0, ends.data())));
  return SocketPair{UniqueFd(ends[0]), UniqueFd(ends[1])};
}

}  // namespace

SysResult<SocketPair> make_channel() { return make_pair_of(SOCK_SEQPACKET); }
SysResult<SocketPair> make_stream() { return make_pair_of(SOCK_STREAM); }

SysResult<SocketPair> make_hangup_pair() {
  SocketPair pair;
  pair.near = TRY(make_socket(SOCK_STREAM | SOCK_NONBLOCK));
  pair.far = TRY(make_socket(SOCK_STREAM));
  const Address address;
  TRY(sys(::bind(pair.far.get(), address.generic(), sizeof(sa_family_t))));  // the kernel names it
  TRY(sys(::listen(pair.far.get(), 0)));
  socklen_t length = sizeof(address.name);
  Address named;
  TRY(sys(::getsockname(pair.far.get(), named.generic(), &length)));
  TRY(sys(::connect(pair.near.get(), named.generic(), length)));
  return pair;
}

SysResult<SocketPair> make_event_pair() {
  SocketPair pair = TRY(make_pair_of(SOCK_SEQPACKET | SOCK_NONBLOCK));
  // One message that is never read fills the smallest buffer, so that `far` is not writable.
  const int smallest = 0;
  TRY(sys(::setsockopt(pair.far.get(), SOL_SOCKET, SO_SNDBUF, &smallest, sizeof(smallest))));
  TRY(send_bytes(pair.far.get(), std::array<std::byte, 1024>{}, -1));
  TRY(sys(::shutdown(pair.far.get(), SHUT_WR)));
  const timeval shortest{0, 1};
  TRY(sys(::setsockopt(pair.far.get(), SOL_SOCKET, SO_RCVTIMEO, &shortest, sizeof(shortest))));
  return pair;
}

SysResult<UniqueFd> listen_at(const std::string& path, int type, mode_t mode) {
  UniqueFd socket = TRY(make_socket(type));
  const Address address = TRY(address_for(path));
  TRY(sys(::bind(socket.get(), address.generic(), sizeof(address.name))));
  TRY(sys(::chmod(path.c_str(), mode)));  // nobody can connect before listen
  TRY(sys(::listen(socket.get(), SOMAXCONN)));
  return socket;
}

SysResult<UniqueFd> connect_to(const std::string& path, int type) {
  UniqueFd socket = TRY(make_socket(type));
  const Address address = TRY(address_for(path));
  TRY(sys(::connect(socket.get(), address.generic(), sizeof(address.name))));
  return socket;
}

SysResult<UniqueFd> accept_from(int listener, int flags) {
  return sys_fd(::accept4(listener, nullptr, nullptr, flags | SOCK_CLOEXEC));
}

bool has_hung_up(int socket) { return wait_for_events(socket, POLLRDHUP, {}); }

void await_hang_up(int socket) {
  while (!wait_for_events(socket, 0, kForever)) {
  }
}

SysResult<> want_senders(int socket) {
  const int on = 1;
  TRY(sys(::setsockopt(socket, SOL_SOCKET, SO_PASSCRED, &on, sizeof(on))));
  return {};
}

SysResult<> send_bytes(int socket, std::span<const std::byte> message, int descriptor) {
  iovec data{pointer_to(address_of(message.data())), message.size()};
  alignas(cmsghdr) std::array<std::byte, CMSG_SPACE(sizeof(int))> control{};
  msghdr header{};
  header.msg_iov = &data;
  header.msg_iovlen = 1;
  if (descriptor >= 0) {
    const cmsghdr rights{CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
    std::memcpy(control.data(), &rights, sizeof(rights));
    std::memcpy(&control[CMSG_LEN(0)], &descriptor, sizeof(descriptor));
    header.msg_control = control.data();
    header.msg_controllen = control.size();
  }
  TRY(sys(TEMP_FAILURE_RETRY(::sendmsg(socket, &header, MSG_NOSIGNAL))));
  return {};
}

SysResult<> send_within(int socket, std::string_view bytes, std::chrono::milliseconds stall) {
  while (!bytes.empty()) {
    iovec data{pointer_to(address_of(bytes.data())), bytes.size()};
    const msghdr header{.msg_iov = &data, .msg_iovlen = 1};
    const auto sent = sys(::sendmsg(socket, &header, MSG_NOSIGNAL | MSG_DONTWAIT));
    if (!sent && sent.error() == Errno{EAGAIN}) {
      if (!wait_writable(socket, stall)) return fail(ETIMEDOUT);
    } else {
      bytes.remove_prefix(static_cast<size_t>(TRY(sent)));
    }
  }
  return {};
}

SysResult<Received> receive_bytes(int socket, std::span<std::byte> message) {
  iovec data{message.data(), message.size()};
  alignas(cmsghdr) std::array<std::byte, kControlBytes> control{};
  msghdr header{};
  header.msg_iov = &data;
  header.msg_iovlen = 1;
  header.msg_control = control.data();
  header.msg_controllen = control.size();
  const ssize_t length = TRY(sys(TEMP_FAILURE_RETRY(::recvmsg(socket, &header, MSG_CMSG_CLOEXEC))));

  Received received;
  for (cmsghdr* part = CMSG_FIRSTHDR(&header); part != nullptr; part = CMSG_NXTHDR(&header, part)) {
    const std::span payload(CMSG_DATA(part), part->cmsg_len - CMSG_LEN(0));
    if (part->cmsg_type == SCM_CREDENTIALS) {
      ucred sender{};
      std::memcpy(&sender, payload.data(), sizeof(sender));
      received.sender = sender.pid;
    }
    for (size_t at = 0; part->cmsg_type == SCM_RIGHTS && at < payload.size(); at += sizeof(int)) {
      int number = -1;
      std::memcpy(&number, &payload[at], sizeof(number));
      received.descriptor = UniqueFd(number);  // all but the last are closed
    }
  }
  if (length == 0) return fail(EPIPE);
  if ((header.msg_flags & MSG_TRUNC) != 0 || std::cmp_not_equal(length, message.size())) {
    return fail(EBADMSG);
  }
  if ((header.msg_flags & MSG_CTRUNC) != 0) return fail(EMFILE);
  return received;
}

}  // namespace devgate::os
