// The worker puts a driver's own file in the program's epoll set, and the kernel does the rest.
// Only a polled proxy descriptor goes there itself, and then its events have to be cleared.
#include <sys/epoll.h>

#include <array>
#include <span>

#include "client/preload/close.h"
#include "client/preload/events.h"

namespace devgate::preload {
namespace {

bool is_polled_proxy_fd(int descriptor) { return ProxyFd::of(descriptor).is_polled; }

// epoll reports a descriptor by the program's own data word, so the words of polled descriptors are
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
      if (entry.data == event.data.u64 && (event.events & EPOLLIN) != 0 &&
          is_polled_proxy_fd(held.descriptor))
        clear_events(held.descriptor);
    }
  }
  return ready;
}

}  // namespace

extern "C" {

int own_epoll_ctl(int epoll, int operation, int descriptor, epoll_event* event)
    DEVGATE_AS("epoll_ctl");
int own_epoll_ctl(int epoll, int operation, int descriptor, epoll_event* event) {
  const ProxyFd proxy = ProxyFd::of(descriptor);
  if (proxy.inode != 0 && !proxy.is_polled) {
    start_following_closes();
    return as_libc_result<int>(
        forward(SYS_epoll_ctl, descriptor, as_word(epoll), as_word(operation), as_word(event)));
  }
  const int result = next::epoll_ctl.get()(epoll, operation, descriptor, event);
  if (result == 0 && watches_any) forget({epoll, descriptor});
  if (result != 0 || operation == EPOLL_CTL_DEL || !proxy.is_polled ||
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
