#pragma once

#include "proxy/adoption/spaces.h"
#include "proxy/gate/request.h"
#include "proxy/seccomp/trapped_call.h"

namespace devgate {

// Carries out a trapped mmap with the planned pages, and returns the address. Any other part of the
// mapping raises SIGBUS.
Checked<uint64_t> place_mapping(TrappedCall& call, adoption::Spaces& spaces,
                                const MappingPlan& plan, Access access);

}  // namespace devgate
