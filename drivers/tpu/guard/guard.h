#pragma once

#include <memory>

#include "drivers/guard.h"

namespace devgate::tpu {

// Asked to unregister a vector that is not in use, the driver returns 0 and marks another vector's
// source register as free. This guard gives the same 0 without asking it.
std::unique_ptr<Guard> make_gasket_guard();

}  // namespace devgate::tpu
