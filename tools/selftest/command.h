#pragma once

#include "tools/command/command.h"

namespace devgate {

// The command runs devgate-selftest, so that `devgate` itself needs no client library.
Command selftest_command();

}  // namespace devgate
