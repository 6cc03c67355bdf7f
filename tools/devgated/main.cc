// devgated: the daemon that leases devices and starts each sandbox's worker and supervisor.
#include <malloc.h>

#include <CLI/CLI.hpp>
#include <cstdlib>

#include "policy/base/spelling.h"
#include "proxy/os/print_error.h"
#include "tools/common/parse_errors.h"
#include "tools/devgated/daemon.h"

namespace os = devgate::os;

int main(int count, char** words) try {
  os::fill_standard_streams();
  // Each request compiles policies, on any thread, and every arena would keep its peak.
  ::mallopt(M_ARENA_MAX, 1);
  devgate::daemon::DaemonOptions options;
  CLI::App app("Owns device nodes, and grants them to sandboxes", "devgated");
  app.set_version_flag("--version", DEVGATE_VERSION);
  app.add_option("--config", options.config, "The configuration file; see devgated.toml(5)")
      ->type_name("FILE");
  app.add_option("--socket", options.socket, "The admin socket")->type_name("PATH");
  app.add_option("--state-dir", options.state_dir, "Where the sandboxes' state is kept")
      ->type_name("DIR");
  app.add_option("--device", options.devices, "Offer only these devices")->type_name("SPEC");
  devgate::common::escape_parse_errors(app);
  CLI11_PARSE(app, count, words);

  const auto served = devgate::daemon::run_daemon(std::move(options));
  if (!served) os::print_error("devgated: " + devgate::full_message(served.error()));
  return served ? EXIT_SUCCESS : EXIT_FAILURE;
} catch (const std::exception& error) {
  os::print_error(error.what());
  return EXIT_FAILURE;
}
