#pragma once

#include <memory>

#include "drivers/api/guard.h"

namespace devgate::drivers::tpu {

// Asked to unregister a vector that is not in use, the driver returns 0 and marks another vector's
// source register as free. This guard returns the same 0 without calling the driver.
std::unique_ptr<Guard> make_gasket_guard();

}  // namespace devgate::drivers::tpu
