#pragma once

#include "policy/result.h"

namespace devgate::worker {

// The whole life of a worker process. Returns only if it cannot start; else it exits when the
// escort hangs up, whatever its other threads are waiting for.
Result<> run();

}  // namespace devgate::worker
