// What the firmware of an Ethernet tile keeps in L1, on a card with no cable.
#pragma once

#include "drivers/tenstorrent/model/sparse_memory.h"
#include "drivers/tenstorrent/model/spec.h"

namespace devgate::drivers::tenstorrent::model::ethernet {

void boot(const Spec& spec, SparseMemory& l1);

// Advances the heartbeat, if it is about to be read.
void before_load(const Spec& spec, SparseMemory& l1, Extent offsets);

// Whether a store to `offsets` changes running firmware, or sends it a command.
bool is_firmware(const Spec& spec, Extent offsets);

}  // namespace devgate::drivers::tenstorrent::model::ethernet
