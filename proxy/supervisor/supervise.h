#pragma once

#include "policy/base/result.h"

namespace devgate::supervisor {

// The supervisor's main function. It returns only if it cannot start. Otherwise it exits once the
// sandbox and the worker are both gone, which releases the sandbox's locks.
Result<> run();

}  // namespace devgate::supervisor
