// How a process of a container comes under the sandbox's filter.
#pragma once

#include "policy/base/result.h"

namespace devgate::launch {

// Sets no_new_privs, and installs the filter. Returns once the worker serves its listener, and our
// copy of that is closed. It also adds the preload library to LD_PRELOAD, unless that is turned off
// or would break the image's programs.
Result<> enter_sandbox();

}  // namespace devgate::launch
