// A driver's poll clears the event that it reports. A proxy descriptor is a socket, which does not,
// so these wrappers clear the event instead.
#include <poll.h>
#include <sys/epoll.h>
#include <sys/select.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <span>

#include "client/preload/next.h"
#include "proto/trapped.h"

namespace devgate::preload {
namespace {

bool is_polled_proxy_fd(int descriptor) {
  const int errno_before = errno;
  sockaddr_un name{};
  socklen_t length = sizeof(name);
  const bool is_socket = ::syscall(SYS_getsockname, descriptor, &name, &length) == 0;
  errno = errno_before;
  return is_socket && name.sun_family == AF_UNIX && name.sun_path[0] == '\0' &&
         std::memcmp(&name.sun_path[1], kPolledProxyFd.data(), kPolledProxyFd.size()) == 0;
}

void clear_events(int descriptor) {
  if (!is_polled_proxy_fd(descriptor)) return;
  const int errno_before = errno;
  char event = 0;
  while (::syscall(SYS_recvfrom, descriptor, &event, 1, MSG_DONTWAIT, nullptr, nullptr) > 0) {
  }
  errno = errno_before;
}

int after_poll(int ready, const pollfd* entries, nfds_t count) {
  for (const pollfd& entry : std::span(entries, ready > 0 ? count : 0)) {
    if ((entry.revents & POLLIN) != 0) clear_events(entry.fd);
  }
  return ready;
}

// This avoids FD_ISSET, since a program may have made its sets larger than FD_SETSIZE.
int after_select(int ready, int count, const fd_set* readable) {
  const auto* bits = std::bit_cast<const uint8_t*>(readable);
  for (int descriptor = 0; ready > 0 && bits != nullptr && descriptor < count; ++descriptor) {
    if (((*std::next(bits, descriptor / 8) >> (descriptor % 8)) & 1) != 0) clear_events(descriptor);
  }
  return ready;
}

// epoll reports a descriptor by the program's own data word, so the words of proxy descriptors are
// recorded here. An entry is verified before it is used, so closes need not be tracked.
struct Watched {
  struct Key {
    int epoll = -1;
    int descriptor = -1;

    bool operator==(const Key&) const = default;
  };
  alignas(sizeof(Key)) std::atomic<Key> key;
  std::atomic<uint64_t> data;
};
constinit std::array<Watched, 256> watched{};
constinit std::atomic<bool> watches_any = false;

void forget(Watched::Key key) {
  for (Watched& entry : watched) {
    if (Watched::Key held = entry.key; held == key) entry.key.compare_exchange_strong(held, {});
  }
}

// False if the table is full.
bool remember(Watched::Key key, uint64_t data) {
  watches_any = true;
  for (Watched& entry : watched) {
    Watched::Key held = entry.key;
    if (is_polled_proxy_fd(held.descriptor) || !entry.key.compare_exchange_strong(held, key))
      continue;
    entry.data = data;
    return true;
  }
  return false;
}

int after_epoll(int epoll, int ready, const epoll_event* events) {
  if (ready <= 0 || !watches_any) return ready;
  for (const Watched& entry : watched) {
    const Watched::Key held = entry.key;
    if (held.epoll != epoll) continue;
    for (const epoll_event& event : std::span(events, static_cast<size_t>(ready))) {
      if (entry.data == event.data.u64 && (event.events & EPOLLIN) != 0)
        clear_events(held.descriptor);
    }
  }
  return ready;
}

}  // namespace

extern "C" {

int own_poll(pollfd* entries, nfds_t count, int timeout) DEVGATE_AS("poll");
int own_poll(pollfd* entries, nfds_t count, int timeout) {
  return after_poll(next::poll.get()(entries, count, timeout), entries, count);
}

int own_ppoll(pollfd* entries, nfds_t count, const timespec* timeout, const sigset_t* mask)
    DEVGATE_AS("ppoll");
int own_ppoll(pollfd* entries, nfds_t count, const timespec* timeout, const sigset_t* mask) {
  return after_poll(next::ppoll.get()(entries, count, timeout, mask), entries, count);
}

int own_select(int count, fd_set* in, fd_set* out, fd_set* urgent, timeval* timeout)
    DEVGATE_AS("select");
int own_select(int count, fd_set* in, fd_set* out, fd_set* urgent, timeval* timeout) {
  return after_select(next::select.get()(count, in, out, urgent, timeout), count, in);
}

int own_pselect(int count, fd_set* in, fd_set* out, fd_set* urgent, const timespec* timeout,
                const sigset_t* mask) DEVGATE_AS("pselect");
int own_pselect(int count, fd_set* in, fd_set* out, fd_set* urgent, const timespec* timeout,
                const sigset_t* mask) {
  return after_select(next::pselect.get()(count, in, out, urgent, timeout, mask), count, in);
}

int own_epoll_ctl(int epoll, int operation, int descriptor, epoll_event* event)
    DEVGATE_AS("epoll_ctl");
int own_epoll_ctl(int epoll, int operation, int descriptor, epoll_event* event) {
  const int result = next::epoll_ctl.get()(epoll, operation, descriptor, event);
  if (result == 0 && watches_any) forget({epoll, descriptor});
  if (result != 0 || operation == EPOLL_CTL_DEL || !is_polled_proxy_fd(descriptor) ||
      remember({epoll, descriptor}, event->data.u64)) {
    return result;
  }
  next::epoll_ctl.get()(epoll, EPOLL_CTL_DEL, descriptor, nullptr);
  errno = ENOSPC;
  return -1;
}

int own_epoll_pwait(int epoll, epoll_event* events, int count, int timeout, const sigset_t* mask)
    DEVGATE_AS("epoll_pwait");
int own_epoll_pwait(int epoll, epoll_event* events, int count, int timeout, const sigset_t* mask) {
  return after_epoll(epoll, next::epoll_pwait.get()(epoll, events, count, timeout, mask), events);
}

int own_epoll_pwait2(int epoll, epoll_event* events, int count, const timespec* timeout,
                     const sigset_t* mask) DEVGATE_AS("epoll_pwait2");
int own_epoll_pwait2(int epoll, epoll_event* events, int count, const timespec* timeout,
                     const sigset_t* mask) {
  if (auto* libc = next::epoll_pwait2.if_known())
    return after_epoll(epoll, libc(epoll, events, count, timeout, mask), events);
  errno = ENOSYS;  // as glibc before 2.35 lacks it
  return -1;
}

int own_epoll_wait(int epoll, epoll_event* events, int count, int timeout) DEVGATE_AS("epoll_wait");
int own_epoll_wait(int epoll, epoll_event* events, int count, int timeout) {
  return after_epoll(epoll, next::epoll_wait.get()(epoll, events, count, timeout), events);
}

}  // extern "C"
}  // namespace devgate::preload
