// The worker first looks at the drivers' files. If the call has to wait, they go in a new epoll
// set, which is polled in place of their proxy descriptors.
#include "client/preload/device_poll.h"

#include <sys/epoll.h>

#include <algorithm>

#include "client/preload/events.h"
#include "client/preload/scratch.h"

namespace devgate::preload {
namespace {

// What the drivers that clear their events report for one.
constexpr uint32_t kEvent = POLLIN | POLLPRI;

struct Device {
  ProxyFd proxy;
  size_t first = 0;  // the first entry for this file, which has the next two for all of them
  uint32_t wanted = 0;
  uint32_t ready = 0;
};

uint32_t as_mask(short events) { return static_cast<uint16_t>(events); }

bool has_run_out(const timespec* timeout) {
  return timeout != nullptr && timeout->tv_sec == 0 && timeout->tv_nsec == 0;
}

class DevicePoll {
 public:
  explicit DevicePoll(std::span<pollfd> entries)
      : entries_(entries), devices_(entries.size()), polled_(entries.size() + 1) {}

  // These return as a raw ppoll does. The first does not wait.
  long look(const sigset_t* mask) {
    if (devices_.items().empty() || polled_.items().empty()) return -ENOMEM;
    for (size_t index = 0; index < entries_.size(); ++index) sort_entry(index);
    polled_.items().back().fd = -1;
    for (size_t index = 0; index < entries_.size(); ++index) {
      if (!needs_worker(index)) continue;
      Device& device = devices_.items()[index];
      const long ready = forward(SYS_ppoll, entries_[index].fd, device.wanted);
      if (ready < 0) return -ENOMEM;
      device.ready = static_cast<uint32_t>(ready);
    }
    timespec no_time{};
    return wait_once(&no_time, mask);
  }

  long wait(timespec* timeout, const sigset_t* mask) {
    for (size_t index = 0; index < entries_.size(); ++index) {
      if (needs_worker(index) && !watch(index)) return -ENOMEM;
    }
    polled_.items().back() = {static_cast<int>(epoll_), POLLIN, 0};
    for (;;) {
      const long result = wait_once(timeout, mask);
      if (result != 0 || has_run_out(timeout)) return result;
    }
  }

 private:
  bool needs_worker(size_t index) const {
    const Device& device = devices_.items()[index];
    return device.proxy.inode != 0 && !device.proxy.is_polled && device.first == index;
  }

  // Returns 0 after a wake-up that left nothing to report.
  long wait_once(timespec* timeout, const sigset_t* mask) {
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
    const Device& device = devices_.items()[index];
    // Each file is reported once, so that `collect` ends.
    const epoll_event event{device.wanted | EPOLLONESHOT, {.u64 = index}};
    const long added =
        forward(SYS_poll, entries_[index].fd, as_word(epoll_), EPOLL_CTL_ADD, as_word(&event));
    return added == 0 || added == -EPERM;  // the answer of a driver with no poll never changes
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
  const long result = poll.look(mask);
  return result != 0 || has_run_out(timeout) ? result : poll.wait(timeout, mask);
}

}  // namespace devgate::preload
