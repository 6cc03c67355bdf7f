// `devgate cdi`: names by which an engine can ask for devices.
#pragma once

#include <string>

#include "tools/common/admin.h"

namespace devgate::cli {

// Gives the spec to print. With a directory, it writes the spec there and gives the names instead.
Result<std::string> describe_for_cdi(common::Admin& admin, const std::string& dir);

}  // namespace devgate::cli
