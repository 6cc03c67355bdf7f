// Carries out what an NIU initiator was told to do, and records what hardware would not survive.
#pragma once

#include "drivers/tenstorrent/model/noc.h"

namespace devgate::drivers::tenstorrent::model {

void execute_request(const Request& request, const Spec& spec, Noc& noc, Journal& journal);

}  // namespace devgate::drivers::tenstorrent::model
