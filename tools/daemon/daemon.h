#pragma once

#include "tools/daemon/config.h"

namespace devgate {

// Serves the admin socket until SIGTERM or SIGINT. Sandboxes go on afterwards.
Result<> run_daemon(DaemonConfig config);

}  // namespace devgate
