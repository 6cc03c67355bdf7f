// The daemon's interface to systemd. Without systemd, these functions do nothing.
#pragma once

#include <chrono>
#include <optional>

#include "proxy/os/fd.h"

namespace devgate::daemon::service_manager {

// The admin socket, made non-blocking. Empty if none was passed.
Result<os::UniqueFd> passed_socket();

// How often the daemon must report that it is alive.
std::optional<std::chrono::microseconds> watchdog_period();

void report_ready();
void report_alive();
void report_stopping();

}  // namespace devgate::daemon::service_manager
