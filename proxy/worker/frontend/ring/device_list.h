// The granted devices, as the lines of text that the client library reads.
#pragma once

#include <string>

#include "proxy/worker/gate/admitted.h"

namespace devgate::frontend {

std::string list_devices(gate::Devices devices);

}  // namespace devgate::frontend
