// poll goes to the kernel first, which finds a proxy descriptor readable at once. The call is then
// made again, for the drivers' own answers. A polled proxy descriptor waits as it is.
#include <poll.h>

#include <algorithm>
#include <climits>

#include "client/preload/device_poll.h"
#include "client/preload/events.h"
#include "client/preload/usable.h"

namespace devgate::preload {
namespace {

constexpr short kReadable = POLLIN | POLLRDNORM;

// A proxy descriptor is only ever readable, so the kernel would never wake for such an entry.
bool could_hide_device(const pollfd& entry) {
  return entry.fd >= 0 && entry.events != 0 && (entry.events & kReadable) == 0;
}

bool hides_device(const pollfd& entry) {
  return entry.revents == 0 && could_hide_device(entry) && is_proxy_fd(entry.fd);
}

ProxyFd proxy_if_readable(const pollfd& entry) {
  return entry.revents != 0 && (entry.revents & ~kReadable) == 0 ? ProxyFd::of(entry.fd)
                                                                 : ProxyFd();
}

// Whether the kernel's answer stands. If so, this clears the events that it reports.
bool accept(std::span<pollfd> entries) {
  bool has_events = false;
  for (const pollfd& entry : entries) {
    const ProxyFd proxy = proxy_if_readable(entry);
    if (proxy.inode != 0 && !proxy.is_polled) return false;
    has_events = has_events || proxy.is_polled;
  }
  for (pollfd& entry : has_events ? entries : std::span<pollfd>()) {
    if (!proxy_if_readable(entry).is_polled) continue;
    clear_events(entry.fd);
    entry.revents = static_cast<short>(entry.revents | (entry.events & POLLPRI));
  }
  return true;
}

int poll_or_repeat(pollfd* first, nfds_t count, const timespec* timeout, const sigset_t* mask,
                   const auto& ask_kernel) {
  // The kernel says what is wrong with a set that cannot be read.
  if (count == 0 || count > INT_MAX || !is_usable(as_word(first), count * sizeof(pollfd), false))
    return ask_kernel();
  const std::span entries(first, count);
  // A look that does not wait rules out the entries that are ready.
  const bool looks_first = std::ranges::any_of(entries, could_hide_device);
  int ready = looks_first ? next::poll.get()(first, count, 0) : 0;
  if (!looks_first || ready < 0 || std::ranges::none_of(entries, hides_device)) {
    if (ready <= 0) ready = ask_kernel();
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
