// `devgate log`.
#pragma once

#include "tools/command/command.h"

namespace devgate {

Command log_command();

}  // namespace devgate
