#pragma once

#include "tools/devgated/config.h"

namespace devgate::daemon {

// Serves the admin socket until SIGTERM or SIGINT. Sandboxes go on afterwards. SIGHUP reloads.
Result<> run_daemon(DaemonOptions options);

}  // namespace devgate::daemon
