// Waiting for descriptors, and the eventfds that end a wait.
#pragma once

#include <poll.h>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <span>

#include "proxy/os/fd.h"

namespace devgate::os {

SysResult<UniqueFd> make_eventfd();
// Reads and clears an eventfd from make_eventfd.
uint64_t take_count(int eventfd);

// What poll reports of `events`, a hang-up and an error. A negative timeout waits for ever.
int16_t poll_one(int descriptor, int16_t events, std::chrono::milliseconds timeout);
inline bool wait_for_events(int descriptor, int16_t events, std::chrono::milliseconds timeout) {
  return poll_one(descriptor, events, timeout) != 0;
}
inline bool wait_readable(int descriptor, std::chrono::milliseconds timeout) {
  return wait_for_events(descriptor, POLLIN, timeout);
}
inline bool wait_writable(int descriptor, std::chrono::milliseconds timeout) {
  return wait_for_events(descriptor, POLLOUT, timeout);
}
inline constexpr std::chrono::milliseconds kForever{-1};
// Gives the index of a descriptor that is readable or hung up, or their count after a timeout.
// Negative descriptors are skipped.
size_t wait_for_any(std::span<const int> descriptors, std::chrono::milliseconds timeout = kForever);

// Sleeps while `word` holds `seen`, for a `timeout` below a second. Unlike the standard library's
// waits, this gives EINTR for a signal.
SysResult<> wait_for_change(std::atomic<uint32_t>& word, uint32_t seen,
                            std::chrono::milliseconds timeout);
void announce_change(std::atomic<uint32_t>& word);

// For a brief wait that no descriptor can end. False if `is_done` has not held within `limit`.
bool poll_until(std::chrono::milliseconds limit, const std::function<bool()>& is_done);

}  // namespace devgate::os
