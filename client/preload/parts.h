// Sends an ioctl that has nested buffers or descriptors through the ring.
#pragma once

#include <optional>

#include "client/preload/own_ring.h"

namespace devgate::preload {

// `header.value` is the argument's address. Returns nothing if the call must go through seccomp.
std::optional<int32_t> call_in_parts(const HeldSlot& slot, ring::Header header,
                                     ring::Layout layout);

}  // namespace devgate::preload
