// The length guard: whether an NIU initiator may start the request that its registers hold.
#pragma once

#include "drivers/tenstorrent/guard/targets.h"

namespace devgate::drivers::tenstorrent::guard {

// An initiator's registers, as they were read back from it just now.
using InitiatorRegisters = std::array<uint32_t, 16>;

// `initiator` is where `registers` were read from.
Checked<> check_request(const Targets& targets, const Place& initiator,
                        const InitiatorRegisters& registers);

}  // namespace devgate::drivers::tenstorrent::guard
