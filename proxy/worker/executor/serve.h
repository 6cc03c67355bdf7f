// The executor's side: it makes the calls that its worker sends.
#pragma once

#include <memory>

#include "drivers/api/backend.h"
#include "proxy/os/fd.h"

namespace devgate::executor {

// Returns when the worker hangs up. Lanes may still be in the driver; the last to end closes every
// file, then `backend`, and then `control`.
void serve(os::UniqueFd control, std::unique_ptr<drivers::Backend> backend);

}  // namespace devgate::executor
