// `devgate log`.
#pragma once

#include "tools/common/command.h"

namespace devgate::cli {

common::Command log_command();

}  // namespace devgate::cli
