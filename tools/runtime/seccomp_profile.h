// Adds devgate's denials to the seccomp profile that an engine chose.
#pragma once

#include "tools/runtime/spec.h"

namespace devgate::runtime {

// `profile` is null if there is none. The result lets through no call that `profile` did not.
Result<Json> with_our_denials(const Json& profile);

}  // namespace devgate::runtime
