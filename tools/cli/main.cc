// devgate: the command line.
#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <algorithm>

#include "proxy/launch/init.h"
#include "proxy/os/process.h"
#include "tools/cli/run.h"

namespace {

void describe_run(CLI::App& run, devgate::RunOptions& options) {
  run.add_option("--device", options.devices,
                 "A node, a PCI address, a kind such as tpu-v4, or a model such as sim:tpu-v4")
      ->required()
      ->type_name("SPEC");
  run.add_option("--policy", options.policy, "Differences from the default policies")
      ->type_name("FILE");
  run.add_option("--profiles", options.profiles, "A folder of more profiles and their policies")
      ->type_name("DIR");
  run.add_option("--audit", options.audit, "Append the audit log here")->type_name("FILE");
  run.add_option("--user", options.user, "Run as this user (root's default: nobody)")
      ->type_name("UID");
  run.add_option("--readable", options.readable, "Show a path that is hidden, as those in /tmp are")
      ->type_name("PATH");
  run.add_option("--writable", options.writable, "Let the command write here")->type_name("PATH");
  run.add_flag("--network", options.network, "Share the host's network");
  run.add_flag("--no-preload", options.no_preload, "Do without the preload library");
  run.footer("The command follows `--`:\n  devgate run --device sim:tpu-v4 -- ls -l /dev/accel0");
}

devgate::Result<int> run_command_line(std::vector<std::string> words) {
  devgate::RunOptions options;
  CLI::App app("Lets untrusted programs use devices without holding them", "devgate");
  app.set_version_flag("--version", DEVGATE_VERSION);
  app.require_subcommand(1);
  describe_run(*app.add_subcommand("run", "Run a command in a sandbox with guarded devices"),
               options);

  if (const auto split = std::ranges::find(words, "--"); split != words.end()) {
    options.command.assign(std::next(split), words.end());
    words.erase(split, words.end());
  }
  try {
    app.parse(std::vector(words.rbegin(), words.rend()));
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : devgate::kOwnFailure;
  }
  if (options.command.empty()) return devgate::fail("name a command after `--`");
  return devgate::run(options);
}

}  // namespace

int main(int count, char** words) try {
  devgate::fill_standard_streams();
  const auto code = run_command_line({std::next(words), std::next(words, count)});
  if (!code) fmt::print(stderr, "devgate: {}\n", code.error().message);
  return code.value_or(devgate::kOwnFailure);
} catch (const std::exception& error) {
  std::ignore = std::fputs(error.what(), stderr);
  return devgate::kOwnFailure;
}
