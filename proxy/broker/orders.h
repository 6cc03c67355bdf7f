// The broker's control messages to a running sandbox's worker.
#pragma once

#include "proxy/broker/folder.h"

namespace devgate {

// Gives the errno with which the worker replies.
Result<int> give_order(const std::filesystem::path& socket, Order order, int descriptor);

// Gives the stream on which the worker sends its trace.
Result<UniqueFd> ask_for_trace(const SandboxFolder& folder);

// Opens the log for appending. No link is followed, since an earlier sandbox may have planted one.
Result<UniqueFd> open_audit_log(const SandboxRecord& sandbox);

// After a log rotation, this makes the worker write to the new file.
Result<> reopen_audit_log(const SandboxFolder& folder);

}  // namespace devgate
