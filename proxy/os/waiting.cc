#include "proxy/os/waiting.h"

#include <linux/futex.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>

#include <algorithm>
#include <climits>
#include <thread>
#include <vector>

namespace devgate::os {

SysResult<UniqueFd> make_eventfd() { return sys_fd(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)); }

uint64_t take_count(int eventfd) {
  eventfd_t count = 0;
  return ::eventfd_read(eventfd, &count) == 0 ? count : 0;
}

int16_t poll_one(int descriptor, int16_t events, std::chrono::milliseconds timeout) {
  pollfd watch{descriptor, events, 0};
  TEMP_FAILURE_RETRY(::poll(&watch, 1, static_cast<int>(timeout.count())));
  return watch.revents;
}

size_t wait_for_any(std::span<const int> descriptors, std::chrono::milliseconds timeout) {
  std::vector<pollfd> watches;
  for (const int descriptor : descriptors) watches.push_back({descriptor, POLLIN, 0});
  const auto deadline = std::chrono::steady_clock::now() + timeout;
  for (;;) {
    const auto left =
        std::chrono::ceil<std::chrono::milliseconds>(deadline - std::chrono::steady_clock::now());
    const int64_t limit = timeout.count() < 0 ? -1 : std::max<int64_t>(left.count(), 0);
    if (::poll(watches.data(), watches.size(), static_cast<int>(limit)) == 0) return watches.size();
    for (size_t i = 0; i < watches.size(); ++i) {
      if (watches[i].revents != 0) return i;
    }
  }
}

SysResult<> wait_for_change(std::atomic<uint32_t>& word, uint32_t seen,
                            std::chrono::milliseconds timeout) {
  const timespec limit{0, std::chrono::nanoseconds(timeout).count()};
  const auto woken = sys(::syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, seen, &limit));
  if (woken == fail(EINTR)) return fail(EINTR);
  return {};
}

void announce_change(std::atomic<uint32_t>& word) {
  ++word;
  ::syscall(SYS_futex, &word, FUTEX_WAKE_PRIVATE, INT_MAX);
}

bool poll_until(std::chrono::milliseconds limit, const std::function<bool()>& is_done) {
  const auto deadline = std::chrono::steady_clock::now() + limit;
  while (!is_done()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::microseconds(50));
  }
  return true;
}

}  // namespace devgate::os
