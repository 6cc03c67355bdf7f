#pragma once

#include <pthread.h>

#include <cstdint>
#include <functional>

#include "policy/result.h"

namespace devgate {

// Ends the sleep of a thread that is in a driver, with EINTR.
void interrupt_thread(pthread_t thread);

// Runs a driver call that may sleep. Nothing tells us when its caller gives up, so another thread
// polls `cancelled`, and from then on signals this one until the driver returns.
SysResult<int64_t> run_interruptibly(const std::function<SysResult<int64_t>()>& call,
                                     const std::function<bool()>& cancelled);

}  // namespace devgate
