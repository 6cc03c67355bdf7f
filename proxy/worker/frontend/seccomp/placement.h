#pragma once

#include "proxy/worker/adoption/spaces.h"
#include "proxy/worker/gate/request.h"
#include "proxy/worker/task/trapped_call.h"

namespace devgate::frontend {

// Carries out a trapped mmap with the planned pages, and returns the address. Any other part of the
// mapping raises SIGBUS.
Checked<uint64_t> place_mapping(task::TrappedCall& call, adoption::Spaces& spaces,
                                const gate::MappingPlan& plan, Access access);

}  // namespace devgate::frontend
