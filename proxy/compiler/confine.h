// What devgate-compile gives up before it reads its job.
#pragma once

#include "policy/base/result.h"

namespace devgate::compiler {

// Afterwards the process can only compute, and use the descriptors that it has. At a limit on time
// or memory, it answers with a refusal and exits.
Result<> confine();

}  // namespace devgate::compiler
