#include "tools/devgate/doctor.h"

#include <fmt/core.h>
#include <sys/resource.h>
#include <sys/xattr.h>

#include <algorithm>
#include <array>

#include "drivers/families.h"
#include "policy/base/json.h"
#include "policy/base/text.h"
#include "proxy/broker/broker.h"
#include "proxy/broker/kernel_features.h"
#include "proxy/os/files.h"
#include "proxy/os/print_error.h"
#include "proxy/os/process.h"
#include "tools/common/command.h"
#include "tools/common/daemon_socket.h"
#include "tools/common/format_line.h"
#include "tools/devgate/doctor_checks.h"

namespace devgate::cli {
namespace doctor {
namespace {

Result<uint64_t> hard_limit(int resource) {
  rlimit limit{};
  TRY(explain(sys(::getrlimit(resource, &limit)), "getrlimit"));
  return limit.rlim_max;
}

std::optional<std::string> selinux_label_of(const std::filesystem::path& path) {
  std::array<char, 1024> label{};
  if (::getxattr(path.c_str(), "security.selinux", label.data(), label.size() - 1) < 0) return {};
  return label.data();
}

Result<Machine> this_machine() {
  const char* path = ::secure_getenv("PATH");
  const common::DaemonAddress daemon = common::locate_daemon();
  Machine machine{.user = ::geteuid(),
                  .kernel_features = broker::check_kernel_features(),
                  .memlock_limit = TRY(hard_limit(RLIMIT_MEMLOCK)),
                  .nofile_limit = TRY(hard_limit(RLIMIT_NOFILE)),
                  .state_dirs = {"/run/devgate", "/var/lib/devgate", "/var/log/devgate"},
                  .socket = std::filesystem::absolute(daemon.socket),
                  .daemon_evidence = daemon.evidence,
                  .search_path = path == nullptr ? "/bin:/usr/bin" : path,
                  .find_helper = &os::find_program,
                  .selinux_label = &selinux_label_of};
  if (!machine.text("proc/self/status")) return fail("/proc is not mounted");
  return machine;
}

Result<Findings> examine(bool no_daemon) {
  Machine machine = TRY(this_machine());
  Findings unread;
  const auto options = broker::default_broker_options([&](const std::string& found) {
    unread.push_back(
        warning("profiles", printable(found), "move that file out of /etc/devgate/profiles"));
  });
  if (options && machine.user != 0) machine.state_dirs.push_back(options->state_dir);

  auto catalog =
      options.and_then([](const auto& usual) { return policy::Catalog::load(usual.sources); });
  Findings findings = check_kernel(machine);
  if (catalog) {
    findings.push_back(ok("profiles", "they load"));
  } else {
    findings.push_back(failure("profiles", catalog.error().message,
                               "correct that file, or move it out of /etc/devgate/profiles"));
    catalog = TRY(policy::Catalog::load(drivers::built_in_sources()));
  }
  for (const Findings& more :
       {unread, check_security_modules(machine), check_limits(machine, **catalog),
        check_devices(machine, **catalog), check_permissions(machine),
        no_daemon ? Findings() : Findings{check_daemon(machine)}, check_programs(machine)}) {
    findings.insert(findings.end(), more.begin(), more.end());
  }
  return findings;
}

Result<Findings> examine_drivers(const std::vector<std::string>& drivers) {
  const auto catalog = TRY(policy::Catalog::load(TRY(broker::default_broker_options()).sources));
  Findings findings;
  for (const std::string& driver : drivers)
    std::ranges::move(TRY(check_driver(driver, *catalog)), std::back_inserter(findings));
  return findings;
}

std::string_view name_of(Level level) {
  if (level == Level::kOk) return "ok";
  return level == Level::kWarning ? "warning" : "failure";
}

std::ptrdiff_t count(const Findings& findings, Level level) {
  return std::ranges::count(findings, level, &Finding::level);
}

std::string as_json(const Findings& findings) {
  Json rows = Json::array();
  for (const auto& [check, level, found, remedy] : findings) {
    rows.push_back(
        {{"check", check}, {"level", name_of(level)}, {"found", found}, {"remedy", remedy}});
  }
  return json_document("findings", std::move(rows));
}

std::string as_text(const Findings& findings) {
  std::string text;
  for (const auto& [check, level, found, remedy] : findings) {
    text += common::format_line("{:9}{:17}{}", name_of(level), check, found);
    if (!remedy.empty()) text += common::format_line("{:26}to fix: {}", "", remedy);
  }
  return text + fmt::format("\nfailures: {}, warnings: {}\n", count(findings, Level::kFailure),
                            count(findings, Level::kWarning));
}

Result<int> report(const std::vector<std::string>& drivers, bool no_daemon, bool json) {
  const Findings findings = TRY(drivers.empty() ? examine(no_daemon) : examine_drivers(drivers));
  TRY(explain(os::write_all(STDOUT_FILENO, json ? as_json(findings) : as_text(findings)),
              "standard output"));
  return count(findings, Level::kFailure) == 0 ? EXIT_SUCCESS : common::kFindings;
}

}  // namespace
}  // namespace doctor

int run_doctor(const std::vector<std::string>& drivers, bool no_daemon, bool json) {
  const auto code = doctor::report(drivers, no_daemon, json);
  if (!code) os::print_error("devgate: " + code.error().message);
  return code.value_or(common::kCouldNotRun);
}

}  // namespace devgate::cli
