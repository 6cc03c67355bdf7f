#pragma once

#include "policy/result.h"

namespace devgate::escort {

// The whole life of an escort's supervisor. Returns early only if it cannot start; else it exits
// once the sandbox and the worker are both gone, which releases the sandbox's locks.
Result<> run();

}  // namespace devgate::escort
