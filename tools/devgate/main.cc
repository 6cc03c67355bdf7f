// devgate: the command line.
#include <CLI/CLI.hpp>
#include <algorithm>

#include "policy/base/spelling.h"
#include "proxy/launch/init.h"
#include "proxy/os/print_error.h"
#include "proxy/os/process.h"
#include "tools/common/parse_errors.h"
#include "tools/devgate/cdi.h"
#include "tools/devgate/doctor.h"
#include "tools/devgate/lend.h"
#include "tools/devgate/log/log.h"
#include "tools/devgate/maintain.h"
#include "tools/devgate/operate.h"
#include "tools/devgate/policy/commands.h"
#include "tools/devgate/run.h"
#include "tools/devgate/selftest/command.h"

namespace cli = devgate::cli;
namespace common = devgate::common;
namespace launch = devgate::launch;
namespace os = devgate::os;

namespace {

// Names may not be empty, or a script's unset variable would mean the whole host or default tenant.
std::string is_named(const std::string& name) { return name.empty() ? "it is empty" : ""; }

void describe_no_daemon(CLI::App& command, bool& no_daemon) {
  const common::Option option = common::no_daemon_option();
  command.add_flag(option.name, no_daemon, option.help);
}

void describe_lease(CLI::App& run, common::RunOptions& options) {
  run.add_option("--device", options.devices,
                 "A node, a PCI address, a kind such as tpu-v4, or a model such as sim:tpu-v4")
      ->required()
      ->type_name("SPEC");
  run.add_option("--policy", options.policies,
                 "A policy file to apply over the defaults, or a shipped policy such as compute "
                 "(repeatable)")
      ->allow_extra_args(false)
      ->type_name("FILE");
  run.add_option("--profiles", options.profiles, "A directory of more profiles and their policies")
      ->type_name("DIR");
  run.add_option("--audit", options.audit, "Append the audit log here")->type_name("FILE");
  run.add_option("--tenant", options.tenant, "The sandbox's tenant (default: the user's)")
      ->check(&is_named)
      ->type_name("NAME");
  describe_no_daemon(run, options.no_daemon);
}

void describe_lend(CLI::App& lend, common::RunOptions& options, std::string& socket) {
  describe_lease(lend, options);
  lend.add_option("--socket", socket,
                  "Put a link to the gate's socket here, for the command to share")
      ->required()
      ->type_name("PATH");
  lend.footer(
      "The command follows `--`. It runs as you, and must start the sandbox itself:\n"
      "  devgate lend --device sim:tpu-v4 --socket /run/job.sock -- runsc --host-uds=open run job");
}

void describe_run(CLI::App& run, common::RunOptions& options) {
  describe_lease(run, options);
  run.add_option("--user", options.user,
                 "Run as this user (root's default: whoever ran sudo, else the tenant's own uid)")
      ->check(&is_named)
      ->type_name("UID");
  run.add_option("--readable", options.readable,
                 "Show this file or directory to the command, read-only")
      ->type_name("PATH");
  run.add_option("--writable", options.writable,
                 "Show this file or directory to the command, writable")
      ->type_name("PATH");
  run.add_option("--env", options.variables, "Pass on an environment variable, or set one")
      ->type_name("NAME[=VALUE]");
  run.add_option("--record", options.record, "Keep a trace, for `policy replay` and `policy learn`")
      ->type_name("FILE");
  run.add_flag("--quiet", options.quiet,
               "Do not print each rule's first refusal on the command's standard error");
  run.add_flag("--network", options.network, "Share the host's network");
  run.add_flag("--no-preload", options.no_preload, "Run without the preload library");
  run.footer("The command follows `--`:\n  devgate run --device sim:tpu-v4 -- ls -l /dev/accel0");
}

struct Operands {
  std::string name;
  bool json = false;
  bool no_daemon = false;
  bool new_tenant = false;
  bool dry_run = false;
  cli::DrainOptions drain;
  std::string reason;
  std::string socket;
  std::vector<std::string> drivers;
};

using Operation = std::function<devgate::Result<std::string>(common::Admin&)>;

// Parsing one of these commands sets `chosen`.
void describe_operations(CLI::App& app, Operands& given, Operation& chosen) {
  const auto add = [&](const char* name, const char* summary, const Operation& operation) {
    CLI::App* command = app.add_subcommand(name, summary);
    command->add_flag("--json", given.json, "Print JSON");
    describe_no_daemon(*command, given.no_daemon);
    return command->callback([&chosen, operation] { chosen = operation; });
  };
  add("devices", "List the devices, with their states and holders",
      [&](common::Admin& admin) { return cli::show_devices(admin, given.json); });
  add("status", "List the sandboxes, with their devices and counts",
      [&](common::Admin& admin) { return cli::show_status(admin, given.json); });
  add("revoke", "End a sandbox, and hand its devices over",
      [&](common::Admin& admin) { return cli::revoke_sandbox(admin, given.name, given.json); })
      ->add_option("SANDBOX", given.name, "The sandbox's id, as `status` shows it")
      ->required();
  add("reload", "Have the daemon read its configuration and policies again",
      [&](common::Admin& admin) { return cli::reload_daemon(admin, given.dry_run, given.json); })
      ->add_flag("--dry-run", given.dry_run,
                 "Only check the files, and list the sandboxes that would change");
  CLI::App* reset = add(
      "reset", "Run a device's hand-over again, to clear a quarantine", [&](common::Admin& admin) {
        return cli::reset_devices(admin, given.name, given.new_tenant, given.json);
      });
  reset
      ->add_option("SPEC", given.name,
                   "A device, or a kind for all of its devices that are not leased")
      ->required();
  reset->add_flag(
      "--new-tenant", given.new_tenant,
      "Let any tenant lease the device next, even if its memory may not have been cleared");
  CLI::App* drain = add("drain", "Stop new leases, and wait until the devices are closed",
                        [&](common::Admin& admin) {
                          return cli::drain_devices(admin, given.name, given.drain, given.json);
                        });
  drain->add_option("SPEC", given.name, "A device or a kind (default: the whole host)")
      ->check(&is_named);
  drain->add_option("--timeout", given.drain.seconds, "Give up, or revoke, after this long")
      ->type_name("SECONDS");
  drain->add_flag("--revoke", given.drain.revoke, "End the sandboxes that are left");
  add("resume", "Undo a drain",
      [&](common::Admin& admin) { return cli::resume_devices(admin, given.name, given.json); })
      ->add_option("SPEC", given.name, "A device or a kind (default: every drain)")
      ->check(&is_named);
  CLI::App* quarantine =
      add("quarantine", "Take a device out of use until it is reset", [&](common::Admin& admin) {
        return cli::quarantine_devices(admin, given.name, given.reason, given.json);
      });
  quarantine->add_option("SPEC", given.name, "A device, or a kind for all of its devices")
      ->required();
  quarantine
      ->add_option("--reason", given.reason, "Why; `devices` and refused requests show this text")
      ->type_name("TEXT");
  CLI::App* cdi = app.add_subcommand(
      "cdi", "Print a CDI spec, by which container engines can name the devices");
  describe_no_daemon(*cdi, given.no_daemon);
  cdi->callback([&] {
       chosen = [&](common::Admin& admin) { return cli::describe_for_cdi(admin, given.name); };
     })
      ->add_option("--output", given.name, "Write the spec in this directory, such as /etc/cdi")
      ->type_name("DIR");
}

// Parsing the command sets `chosen` and `given`.
void describe_command(CLI::App& parent, const common::Command& command,
                      const common::Command*& chosen, common::Arguments& given) {
  CLI::App* app = parent.add_subcommand(command.name, command.summary);
  for (const common::Option& option : command.options) {
    if (option.value.empty()) {
      app->add_flag_callback(option.name, [&] { given.add(option.name, ""); }, option.help);
      continue;
    }
    const auto add_all = [&](const std::vector<std::string>& values) {
      for (const std::string& value : values) given.add(option.name, value);
    };
    CLI::Option* added =
        app->add_option_function<std::vector<std::string>>(option.name, add_all, option.help);
    added->type_name(option.value)->required(option.required);
    added->allow_extra_args(option.repeats && !option.name.starts_with('-'));
    if (!option.repeats) added->expected(1);
  }
  app->footer(command.example)->callback([&] { chosen = &command; });
}

int report(const devgate::Error& error, int exit_code) {
  os::print_error("devgate: " + devgate::full_message(error));
  return exit_code;
}

int run_command(const common::Command& command, const common::Arguments& arguments) try {
  const auto code = command.run(arguments).and_then(&common::flush_output);
  return code ? *code : report(code.error(), common::kCouldNotRun);
} catch (const std::exception& error) {
  return report({error.what()}, common::kCouldNotRun);
}

int run_command_line(std::vector<std::string> words) {
  common::RunOptions options;
  Operands operands;
  Operation operation;
  CLI::App app("Lets untrusted programs use devices without holding them", "devgate");
  app.set_version_flag("--version", DEVGATE_VERSION);
  app.require_subcommand(1);
  common::escape_parse_errors(app);
  describe_run(*app.add_subcommand("run", "Run a command in a sandbox with guarded devices"),
               options);
  CLI::App* lend = app.add_subcommand("lend", "Lend devices, over gRPC, to gVisor or a micro-VM");
  describe_lend(*lend, options, operands.socket);
  describe_operations(app, operands, operation);
  CLI::App* doctor =
      app.add_subcommand("doctor", "Check this host, and say how to fix each problem");
  doctor->add_flag("--json", operands.json, "Print JSON");
  describe_no_daemon(*doctor, operands.no_daemon);
  doctor
      ->add_option("--driver", operands.drivers,
                   "Only say whether this driver version would be supported")
      ->type_name("NAME=VERSION");
  const common::Command* command = nullptr;
  common::Arguments arguments;
  CLI::App* policy = app.add_subcommand("policy", "Review policies, and try them on requests");
  policy->require_subcommand(1);
  const std::vector<common::Command> policy_commands = cli::policy_commands();
  for (const auto& each : policy_commands) describe_command(*policy, each, command, arguments);
  const common::Command log = cli::log_command();
  describe_command(app, log, command, arguments);
  const common::Command selftest = devgate::selftest::selftest_command();
  describe_command(app, selftest, command, arguments);

  if (const auto split = std::ranges::find(words, "--"); split != words.end()) {
    options.command.assign(std::next(split), words.end());
    words.erase(split, words.end());
  }
  try {
    app.parse(std::vector(words.rbegin(), words.rend()));
  } catch (const CLI::ParseError& error) {
    if (app.exit(error) == 0) return EXIT_SUCCESS;
    const bool reviews = doctor->parsed() || policy->parsed() || app.got_subcommand(log.name) ||
                         app.got_subcommand(selftest.name);
    return reviews ? common::kCouldNotRun : launch::kOwnFailure;
  }
  if (command != nullptr) return run_command(*command, arguments);
  if (doctor->parsed()) return cli::run_doctor(operands.drivers, operands.no_daemon, operands.json);
  if (operation) {
    const auto text = common::find_admin(operands.no_daemon).and_then([&](const auto& admin) {
      return operation(*admin);
    });
    if (!text) return report(text.error(), EXIT_FAILURE);
    common::print(*text);
    return common::flush_output(EXIT_SUCCESS).value_or(EXIT_FAILURE);
  }
  if (options.command.empty()) return report({"name a command after `--`"}, launch::kOwnFailure);
  const auto code = lend->parsed() ? cli::lend(options, operands.socket) : cli::run(options);
  return code ? *code : report(code.error(), launch::kOwnFailure);
}

}  // namespace

int main(int count, char** words) try {
  os::fill_standard_streams();
  return run_command_line({std::next(words), std::next(words, count)});
} catch (const std::exception& error) {
  os::print_error(error.what());
  return launch::kOwnFailure;
}
