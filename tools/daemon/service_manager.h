// What systemd gives the daemon and wants of it. Without systemd these find and do nothing.
#pragma once

#include <chrono>
#include <optional>

#include "proxy/os/fd.h"

namespace devgate::service_manager {

// The admin socket, made non-blocking. Empty if none was passed.
Result<UniqueFd> passed_socket();

// How often it must hear that the daemon is alive.
std::optional<std::chrono::microseconds> watchdog_period();

void report_ready();
void report_alive();
void report_stopping();

}  // namespace devgate::service_manager
