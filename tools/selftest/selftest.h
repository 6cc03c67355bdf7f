// Runs `devgate selftest`, from the command line to the report.
#pragma once

#include "tools/command/command.h"

namespace devgate::selftest {

// Gives the exit code.
Result<int> run(const Arguments& arguments);

}  // namespace devgate::selftest
