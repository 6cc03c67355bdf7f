// `devgate cdi`: names by which an engine can ask for devices.
#pragma once

#include <string>

#include "tools/cli/admin.h"

namespace devgate {

// Gives what to print: the spec, or with a `folder` to write it in, the names.
Result<std::string> describe_for_cdi(Admin& admin, const std::string& folder);

}  // namespace devgate
