#pragma once

#include "proxy/adoption/spaces.h"
#include "proxy/gate/request.h"
#include "proxy/seccomp/trapped_call.h"

namespace devgate {

// Carries out a trapped mmap with the planned pages. Whatever else it spans raises SIGBUS.
// Gives the address.
Checked<uint64_t> place_mapping(TrappedCall& call, adoption::Spaces& spaces,
                                const MappingPlan& plan, Access access);

}  // namespace devgate
