// poll, for a set that has a proxy descriptor in it. It is signal-safe.
#pragma once

#include <poll.h>

#include <csignal>
#include <ctime>
#include <span>

namespace devgate::preload {

// Returns as a raw ppoll does, and like that leaves the remaining time in `timeout`, if it has one.
long poll_with_devices(std::span<pollfd> entries, timespec* timeout, const sigset_t* mask);

}  // namespace devgate::preload
