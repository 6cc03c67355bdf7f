#pragma once

#include "policy/base/result.h"

namespace devgate::worker {

// The worker's main function. It returns only if it cannot start. Otherwise it exits when the
// supervisor hangs up, whatever its other threads are waiting for.
Result<> run();

}  // namespace devgate::worker
