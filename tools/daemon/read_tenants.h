// The configuration's [tenant.NAME] tables.
#pragma once

#include <string>

#include "proxy/broker/tenants.h"

namespace devgate {

// Policy files are looked for in the given directory.
Result<Tenants> read_tenants(const Value& root, const std::string& folder);

}  // namespace devgate
