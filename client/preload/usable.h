#pragma once

#include <cstdint>

namespace devgate::preload {

// Whether this process can read, or write, that memory. A bad pointer has to give EFAULT, not a
// signal. It is signal-safe, and keeps errno.
bool is_usable(uint64_t address, uint64_t size, bool write);

}  // namespace devgate::preload
