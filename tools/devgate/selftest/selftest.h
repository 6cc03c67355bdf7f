// Runs `devgate selftest`, from the command line to the report.
#pragma once

#include "tools/common/command.h"

namespace devgate::selftest {

// Gives the exit code.
Result<int> run(const common::Arguments& arguments);

}  // namespace devgate::selftest
