#include "tools/devgated/service_manager.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <systemd/sd-daemon.h>

namespace devgate::daemon::service_manager {

Result<os::UniqueFd> passed_socket() {
  const int count = ::sd_listen_fds(0);
  if (count == 0) return os::UniqueFd();
  // Only a Unix socket says who is calling.
  if (count != 1 || ::sd_is_socket(SD_LISTEN_FDS_START, AF_UNIX, SOCK_STREAM, 1) <= 0) {
    return fail("socket activation must pass one listening Unix stream socket");
  }
  os::UniqueFd socket(SD_LISTEN_FDS_START);
  TRY(explain(os::set_flags(socket.get(), O_NONBLOCK), "the passed socket"));
  return socket;
}

std::optional<std::chrono::microseconds> watchdog_period() {
  uint64_t limit = 0;
  if (::sd_watchdog_enabled(0, &limit) <= 0) return std::nullopt;
  return std::chrono::microseconds(limit / 4);
}

void report_ready() { ::sd_notify(0, "READY=1"); }
void report_alive() { ::sd_notify(0, "WATCHDOG=1"); }
void report_stopping() { ::sd_notify(0, "STOPPING=1"); }

}  // namespace devgate::daemon::service_manager
