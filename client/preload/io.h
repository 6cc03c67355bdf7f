#pragma once

#include <cstdint>

namespace devgate::preload {

// Whether a read, write, seek or sync that returned `result` failed because `descriptor` is a proxy
// descriptor. Only a failure costs a system call.
bool met_proxy_fd(long result, int descriptor);

// The same for a read. On a polled proxy descriptor, that finds no event or takes one, which is
// then put back. `data` is what it has read, or null if that is not at hand.
bool read_met_proxy_fd(long result, int descriptor, const void* data);

// Forwards a read, write, pread64 or pwrite64, and returns as a raw call does.
long forward_transfer(long number, int descriptor, uint64_t address, uint64_t size,
                      uint64_t offset = 0);

}  // namespace devgate::preload
