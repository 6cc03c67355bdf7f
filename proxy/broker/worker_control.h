// The broker's control messages to a running sandbox's worker.
#pragma once

#include "proxy/ipc/sandbox_dir.h"

namespace devgate::broker {

// Gives the errno with which the worker replies.
Result<int> call_worker(const std::filesystem::path& socket, ipc::WorkerCommand message,
                        int descriptor);

// Gives the stream on which the worker sends its trace.
Result<os::UniqueFd> ask_for_trace(const ipc::SandboxDir& dir);

// Opens the log for appending. No link is followed, since an earlier sandbox may have planted one.
Result<os::UniqueFd> open_audit_log(const ipc::SandboxRecord& sandbox);

// After a log rotation, this makes the worker write to the new file.
Result<> reopen_audit_log(const ipc::SandboxDir& dir);

}  // namespace devgate::broker
