// `devgate cdi`: names by which an engine can ask for devices.
#pragma once

#include <string>

#include "tools/cli/admin.h"

namespace devgate {

// Gives the spec to print. With a directory, it writes the spec there and gives the names instead.
Result<std::string> describe_for_cdi(Admin& admin, const std::string& folder);

}  // namespace devgate
