// Drivers pin the caller's pages, and the caller is the worker, so DMA memory has to be shared.
#pragma once

#include "proxy/adoption/spaces.h"
#include "proxy/gate/request.h"
#include "proxy/seccomp/trapped_call.h"

namespace devgate {

// Maps the caller's `range` into the worker. Private memory is adopted first.
Checked<DmaMemory> share_memory(TrappedCall& call, adoption::Spaces& spaces, Extent range,
                                Access access);

}  // namespace devgate
