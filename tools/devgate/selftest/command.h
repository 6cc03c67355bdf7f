#pragma once

#include "tools/common/command.h"

namespace devgate::selftest {

// The command runs devgate-selftest, so that `devgate` itself needs no client library.
common::Command selftest_command();

}  // namespace devgate::selftest
