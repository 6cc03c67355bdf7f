// Saves the trace that a worker sends.
#pragma once

#include <string>

#include "proxy/os/fd.h"

namespace devgate::cli {

inline constexpr uint64_t kDefaultTraceLimit = uint64_t{4} << 30;

// Only the owner can read the file, since it holds a tenant's arguments. Its old content stays
// until a trace begins to arrive.
Result<os::UniqueFd> create_trace_file(const std::string& path);

// Copies until the stream ends, or `stop` is readable. Gives the number of entries. After an error,
// what has been written can still be read.
Result<uint64_t> copy_trace(os::UniqueFd stream, int file, const std::string& name, uint64_t limit,
                            int stop = -1);

}  // namespace devgate::cli
