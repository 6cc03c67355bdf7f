// Drivers pin the caller's pages, and the caller is the worker, so DMA memory has to be shared.
#pragma once

#include "proxy/worker/adoption/spaces.h"
#include "proxy/worker/gate/request.h"
#include "proxy/worker/task/trapped_call.h"

namespace devgate::frontend {

// Maps the caller's `range` into the worker. Private memory is adopted first.
Checked<drivers::DmaMemory> share_memory(task::TrappedCall& call, adoption::Spaces& spaces,
                                         Extent range, Access access);

}  // namespace devgate::frontend
