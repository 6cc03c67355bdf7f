// How a running sandbox's worker is told something.
#pragma once

#include "proxy/broker/folder.h"

namespace devgate {

// Gives the worker's errno.
Result<int> give_order(const std::filesystem::path& socket, Order order, int descriptor);

// Gives the stream on which its trace comes.
Result<UniqueFd> ask_for_trace(const SandboxFolder& folder);

// For appending. An earlier sandbox may have had its folder to write in, so no link is followed.
Result<UniqueFd> open_audit_log(const SandboxRecord& sandbox);

// After a rotation, has the worker write to the file that now has its log's name.
Result<> reopen_audit_log(const SandboxFolder& folder);

}  // namespace devgate
