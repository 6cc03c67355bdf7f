// How a process of a container comes under the sandbox's filter.
#pragma once

#include "policy/base/result.h"

namespace devgate::launch {

// Sets no_new_privs, and installs the filter. Returns once the worker serves its listener, and our
// copy of that is closed.
Result<> enter_sandbox();

// Adds the preload library to LD_PRELOAD, unless that is turned off or would break the image's
// programs. This runs the image's loader, so call it only after enter_sandbox.
void offer_preload_library();

}  // namespace devgate::launch
