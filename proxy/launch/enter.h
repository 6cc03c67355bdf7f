// How a process of a container comes under the sandbox's filter.
#pragma once

#include "policy/result.h"

namespace devgate {

// Installs the filter, and returns once the worker serves its listener and we no longer hold it.
Result<> enter_sandbox();

// Adds the preload library to LD_PRELOAD, unless that is turned off or would break the image's
// programs. It runs the image's loader, so it comes after enter_sandbox.
void offer_preload_library();

}  // namespace devgate
