// Waiting for descriptors, and the eventfds that end a wait.
#pragma once

#include <chrono>
#include <cstdint>
#include <span>

#include "proxy/os/fd.h"

namespace devgate {

SysResult<UniqueFd> make_eventfd();
// Reads and clears an eventfd from make_eventfd.
uint64_t take_count(int eventfd);

// Whether it became readable or hung up in time. A negative timeout waits for ever.
bool wait_readable(int descriptor, std::chrono::milliseconds timeout);
bool wait_writable(int descriptor, std::chrono::milliseconds timeout);
inline constexpr std::chrono::milliseconds kForever{-1};
// Gives the index of a descriptor that is readable or hung up, or their count after a timeout.
// Negative descriptors are skipped.
size_t wait_for_any(std::span<const int> descriptors, std::chrono::milliseconds timeout = kForever);

}  // namespace devgate
