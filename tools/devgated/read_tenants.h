// The configuration's [tenant.NAME] tables.
#pragma once

#include <string>

#include "proxy/broker/tenants.h"

namespace devgate::daemon {

// Policy files are looked for in the given directory.
Result<broker::Tenants> read_tenants(const Value& root, const std::string& dir);

}  // namespace devgate::daemon
