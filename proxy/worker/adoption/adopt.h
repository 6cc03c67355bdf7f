// Drivers pin the pages of their caller, which is the worker, so private memory is adopted for DMA:
// its bytes move to a memfd, which takes its place.
#pragma once

#include "proxy/worker/adoption/remote_process.h"

namespace devgate::adoption {

// Adopts a private area, and returns the pieces that cover it. Huge pages may make them cover more.
Checked<std::vector<Piece>> adopt(RemoteProcess& process, const os::Area& area);

}  // namespace devgate::adoption
