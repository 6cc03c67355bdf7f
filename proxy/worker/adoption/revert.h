// Reverts adopted memory to the program's own mapping, keeping its current contents.
#pragma once

#include <span>

#include "proxy/worker/adoption/remote_process.h"

namespace devgate::adoption {

// Copies a piece's bytes into its original.
SysResult<> fill_original(RemoteProcess& process, const Piece& piece, const Settings& settings);
// Moves the original back to the piece's addresses.
SysResult<> restore_original(RemoteProcess& process, const Piece& piece, const Settings& settings);

// Reverts the pieces in `range` that no device uses. A piece that cannot be reverted now stays
// adopted, which costs the program only time.
void revert_idle(RemoteProcess& process, Extent range);

// Idle pieces are kept, since programs map the same buffers again. This reverts the oldest.
void trim_idle(RemoteProcess& process);

}  // namespace devgate::adoption
