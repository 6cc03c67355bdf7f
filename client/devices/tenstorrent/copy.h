// A copy between two places on a card: by a tile's NIU where one can do it, or else by the host.
#pragma once

#include "client/devices/tenstorrent/checked_window.h"

namespace devgate::library::tenstorrent {

// Both ranges must have passed Chip::check.
struct Copy {
  Place to{};
  Place from{};
  uint64_t size = 0;
  uint32_t max_request = 0;  // from 1 to the packet size
};

Status run_copy(const Chip& chip, CheckedWindow& window, const Copy& copy);

}  // namespace devgate::library::tenstorrent
