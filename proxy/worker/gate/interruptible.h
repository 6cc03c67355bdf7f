#pragma once

#include <pthread.h>

#include <cstdint>
#include <functional>

#include "policy/base/result.h"

namespace devgate::gate {

// Ends the sleep of a thread that is in a driver, with EINTR.
void interrupt_thread(pthread_t thread);

// Runs a driver call that may sleep. Nothing reports that its caller has given up, so a second
// thread polls `cancelled`. Once that is true, it signals the sleeping thread until the call
// returns.
SysResult<int64_t> run_interruptibly(const std::function<SysResult<int64_t>()>& call,
                                     const std::function<bool()>& cancelled);

}  // namespace devgate::gate
