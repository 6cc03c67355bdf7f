// What `devgate run` says of refusals once its command has ended.
#pragma once

#include <string>

#include "proxy/gate/counters.h"
#include "proxy/worker/spec.h"
#include "tools/cli/run.h"

namespace devgate {

// Gives whole lines, or nothing if no request was refused or unrecorded.
std::string closing_words(const Counters& counters, const SandboxRecord& sandbox,
                          const RunOptions& options);

}  // namespace devgate
