// poll goes to the kernel first, which finds a proxy descriptor readable at once. The call is then
// made again, for the drivers' own answers. A polled proxy descriptor waits as it is.
#include <poll.h>

#include <algorithm>

#include "client/preload/device_poll.h"
#include "client/preload/events.h"

namespace devgate::preload {
namespace {

// The kernel would not answer such an entry as the driver does, and might not wake for it.
bool needs_a_look_first(const pollfd& entry) {
  return entry.fd >= 0 && entry.events != 0 && (entry.events & POLLIN) == 0 &&
         is_proxy_fd(entry.fd);
}

// Whether the kernel's answer stands. If so, this clears the events that it reports.
bool accept(std::span<pollfd> entries) {
  bool has_events = false;
  for (const pollfd& entry : entries) {
    const ProxyFd proxy = entry.revents == 0 ? ProxyFd() : ProxyFd::of(entry.fd);
    if (proxy.inode != 0 && (!proxy.is_polled || (entry.revents & POLLOUT) != 0)) return false;
    has_events = has_events || proxy.is_polled;
  }
  for (pollfd& entry : has_events ? entries : std::span<pollfd>()) {
    if ((entry.revents & POLLIN) == 0 || !ProxyFd::of(entry.fd).is_polled) continue;
    clear_events(entry.fd);
    entry.revents = static_cast<short>(entry.revents | (entry.events & POLLPRI));
  }
  return true;
}

int poll_or_repeat(pollfd* first, nfds_t count, const timespec* timeout, const sigset_t* mask,
                   const auto& ask_kernel) {
  const std::span entries(first, first == nullptr ? 0 : count);
  if (std::ranges::none_of(entries, needs_a_look_first)) {
    const int ready = ask_kernel();
    if (ready <= 0 || accept(entries)) return ready;
  }
  timespec left = timeout == nullptr ? timespec{} : *timeout;
  return as_libc_result<int>(
      poll_with_devices(entries, timeout == nullptr ? nullptr : &left, mask));
}

}  // namespace

extern "C" {

int own_poll(pollfd* entries, nfds_t count, int timeout) DEVGATE_AS("poll");
int own_poll(pollfd* entries, nfds_t count, int timeout) {
  const timespec limit{timeout / 1000, timeout % 1000 * 1'000'000L};
  return poll_or_repeat(entries, count, timeout < 0 ? nullptr : &limit, nullptr,
                        [&] { return next::poll.get()(entries, count, timeout); });
}

int own_ppoll(pollfd* entries, nfds_t count, const timespec* timeout, const sigset_t* mask)
    DEVGATE_AS("ppoll");
int own_ppoll(pollfd* entries, nfds_t count, const timespec* timeout, const sigset_t* mask) {
  return poll_or_repeat(entries, count, timeout, mask,
                        [&] { return next::ppoll.get()(entries, count, timeout, mask); });
}

}  // extern "C"
}  // namespace devgate::preload
