// Reads a card's own configuration and state. No shipped policy lets a tenant write any of it.
#pragma once

#include <map>

#include "drivers/tenstorrent/guard/card.h"

namespace devgate::drivers::tenstorrent::guard {

// The firmware's values by tag. Reading them fails with EPROTO if the table's format is unknown.
using Telemetry = std::map<uint32_t, uint32_t>;
SysResult<Telemetry> read_telemetry(Card& card);

// Reads this chip's coordinate translation and its fused-off tiles. Fails with EPROTO if the
// firmware has not published them yet. Call `is_hung` first.
SysResult<Floorplan> read_floorplan(Card& card);

// Reads each register only once, since reads of a hung chip can crash the host.
SysResult<bool> is_hung(Card& card);

}  // namespace devgate::drivers::tenstorrent::guard
