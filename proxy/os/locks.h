// Locks and flags on files, which the kernel drops when their holder dies.
#pragma once

#include <cstdint>

#include "proxy/os/fd.h"

namespace devgate::os {

// Gives EWOULDBLOCK if another open file holds the lock and `wait` is false.
SysResult<> lock_file(int descriptor, bool wait);
// A flag on an open file, which others can see and which goes when that file is released.
SysResult<> set_flag(int descriptor, bool raised, uint32_t which = 0);
SysResult<bool> is_flagged(int descriptor, uint32_t which = 0);  // by another open file

}  // namespace devgate::os
