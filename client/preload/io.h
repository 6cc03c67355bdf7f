#pragma once

#include <cstdint>

namespace devgate::preload {

// Whether a read, write, seek or sync that returned `result` failed because `descriptor` is a proxy
// descriptor. Only a failure costs a system call.
bool met_proxy_fd(long result, int descriptor);

// Forwards a read, write, pread64 or pwrite64, and returns as a raw call does.
long forward_transfer(long number, int descriptor, uint64_t address, uint64_t size,
                      uint64_t offset = 0);

}  // namespace devgate::preload
