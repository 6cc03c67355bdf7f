// The granted devices, as the lines of text that the client library reads.
#pragma once

#include <string>

#include "proxy/gate/admitted.h"

namespace devgate {

std::string list_devices(Devices devices);

}  // namespace devgate
