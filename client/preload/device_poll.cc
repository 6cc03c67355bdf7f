// The drivers' files go in a new epoll set, which is polled in place of their proxy descriptors.
#include "client/preload/device_poll.h"

#include <sys/epoll.h>

#include <algorithm>

#include "client/preload/events.h"
#include "client/preload/scratch.h"

namespace devgate::preload {
namespace {

// What the kernel reports for a driver that has no poll.
constexpr uint32_t kAlwaysReady = POLLIN | POLLRDNORM | POLLOUT | POLLWRNORM;
// What the drivers that clear their events report for one.
constexpr uint32_t kEvent = POLLIN | POLLPRI;

struct Device {
  ProxyFd proxy;
  size_t first = 0;  // the first entry for this file, which has the next two for all of them
  uint32_t wanted = 0;
  uint32_t ready = 0;
};

uint32_t as_mask(short events) { return static_cast<uint16_t>(events); }

class DevicePoll {
 public:
  explicit DevicePoll(std::span<pollfd> entries)
      : entries_(entries), devices_(entries.size()), polled_(entries.size() + 1) {}

  // Returns a negative errno, or 0.
  long prepare() {
    if (devices_.items().empty() || polled_.items().empty()) return -ENOMEM;
    for (size_t index = 0; index < entries_.size(); ++index) sort_entry(index);
    for (size_t index = 0; index < entries_.size(); ++index) {
      const Device& device = devices_.items()[index];
      if (device.proxy.inode == 0 || device.proxy.is_polled || device.first != index) continue;
      if (!watch(index)) return -ENOMEM;
    }
    polled_.items().back() = {static_cast<int>(epoll_), POLLIN, 0};
    return 0;
  }

  // Returns 0 after a wake-up that left nothing to report.
  long wait(timespec* timeout, const sigset_t* mask) {
    timespec no_time{};
    const bool is_ready = report() > 0;
    const long result = as_cancellation_point([&] {
      return raw_call(SYS_ppoll, polled_.items().data(), polled_.items().size(),
                      is_ready ? &no_time : timeout, is_ready ? nullptr : mask, sizeof(uint64_t));
    });
    if (result < 0) return is_ready ? report() : result;
    collect();
    return report();
  }

 private:
  void sort_entry(size_t index) {
    const pollfd entry = entries_[index];
    const auto devices = devices_.items();
    const ProxyFd proxy = ProxyFd::of(entry.fd);
    devices[index].proxy = proxy;
    polled_.items()[index] = {proxy.inode == 0 ? entry.fd : -1, entry.events, 0};
    if (proxy.inode == 0) return;
    const auto first = std::ranges::find(devices, proxy.inode,
                                         [](const Device& each) { return each.proxy.inode; });
    devices[index].first = static_cast<size_t>(first - devices.begin());
    first->wanted |= as_mask(entry.events);
    if (proxy.is_polled && (first->wanted & kEvent) != 0)
      polled_.items()[devices[index].first] = {entry.fd, POLLIN, 0};
  }

  bool watch(size_t index) {
    if (epoll_ < 0) epoll_ = raw_call(SYS_epoll_create1, EPOLL_CLOEXEC);
    closer_.release = {SYS_close, {as_word(epoll_)}};
    Device& device = devices_.items()[index];
    // Each file is reported once, so that `collect` ends.
    const epoll_event event{device.wanted | EPOLLONESHOT, {.u64 = index}};
    const long added =
        forward(SYS_poll, entries_[index].fd, as_word(epoll_), EPOLL_CTL_ADD, as_word(&event));
    if (added == -EPERM) device.ready = kAlwaysReady;
    return added == 0 || added == -EPERM;
  }

  void collect() {
    const auto devices = devices_.items();
    for (epoll_event event{}; epoll_ >= 0 && raw_call(SYS_epoll_wait, epoll_, &event, 1, 0) == 1;)
      devices[event.data.u64].ready = event.events;
    for (size_t index = 0; index < devices.size(); ++index) {
      const uint32_t seen = as_mask(polled_.items()[index].revents);
      if (!devices[index].proxy.is_polled || seen == 0) continue;
      clear_events(entries_[index].fd);
      devices[index].ready = (seen & POLLIN) != 0 ? seen | kEvent : seen;
    }
  }

  // Fills in the program's entries, and returns how many are ready.
  long report() {
    for (size_t index = 0; index < entries_.size(); ++index) {
      const Device& device = devices_.items()[index];
      pollfd& entry = entries_[index];
      const uint32_t shown = as_mask(entry.events) | POLLERR | POLLHUP;
      entry.revents = device.proxy.inode == 0
                          ? polled_.items()[index].revents
                          : static_cast<short>(devices_.items()[device.first].ready & shown);
    }
    return std::ranges::count_if(entries_, [](const pollfd& entry) { return entry.revents != 0; });
  }

  std::span<pollfd> entries_;
  Scratch<Device> devices_;
  Scratch<pollfd> polled_;  // like `entries_`, and then the epoll set
  long epoll_ = -1;
  Cleanup closer_;
};

}  // namespace

long poll_with_devices(std::span<pollfd> entries, timespec* timeout, const sigset_t* mask) {
  DevicePoll poll(entries);
  long result = poll.prepare();
  while (result == 0) {
    result = poll.wait(timeout, mask);
    if (timeout != nullptr && timeout->tv_sec == 0 && timeout->tv_nsec == 0) break;
  }
  return result;
}

}  // namespace devgate::preload
