#pragma once

#include "tools/daemon/config.h"

namespace devgate {

// Serves the admin socket until SIGTERM or SIGINT. Sandboxes go on afterwards. SIGHUP reloads.
Result<> run_daemon(DaemonOptions options);

}  // namespace devgate
