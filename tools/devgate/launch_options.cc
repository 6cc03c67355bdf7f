#include "tools/devgate/launch_options.h"

#include <algorithm>
#include <sstream>

#include "proxy/ipc/supervisor_protocol.h"
#include "proxy/launch/root.h"
#include "proxy/os/print_error.h"

namespace devgate::cli {
namespace {

namespace fs = std::filesystem;

bool is_passed_on(std::string_view name) {
  constexpr std::array kHarmless{
      "COLORTERM", supervisor::kQuietVariable, "LANG", "LANGUAGE", "NO_COLOR", "PATH", "TERM",
      "TZ"};
  constexpr std::array kOfTheUser{"HOME", "LOGNAME", "USER"};  // root's are not the command's
  return name.starts_with("LC_") || std::ranges::count(kHarmless, name) > 0 ||
         (::geteuid() != 0 && std::ranges::count(kOfTheUser, name) > 0);
}

Result<policy::Environment> environment_for(const common::RunOptions& options) {
  policy::Environment variables;
  for (char** entry = ::environ; *entry != nullptr; entry = std::next(entry)) {
    const std::string_view text = *entry;
    const std::string name(text.substr(0, text.find('=')));
    if (is_passed_on(name)) variables.emplace(name, text.substr(text.find('=') + 1));
  }
  for (const std::string& given : options.variables) {
    const size_t sign = given.find('=');
    const std::string name = given.substr(0, sign);
    if (name.empty()) return fail("--env: the variable's name is empty");
    if (sign != std::string::npos) {
      variables[name] = given.substr(sign + 1);
    } else if (const char* value = ::secure_getenv(name.c_str())) {
      variables[name] = value;
    }
  }
  if (options.quiet) variables[supervisor::kQuietVariable] = "1";
  return variables;
}

Result<launch::GivenPath> given(const std::string& path, bool writable) {
  std::error_code error;
  const fs::path real = fs::canonical(path, error);
  if (error) return fail(path + ": " + error.message());
  // The dot makes any path end in the one slash that parent_path takes off.
  const fs::path named = (fs::absolute(path, error) / ".").lexically_normal().parent_path();
  return launch::GivenPath{real, named, writable};
}

// These directories hold files that only the sandbox has, so no command is looked up there.
bool is_inside_only(const std::string& path) {
  return path.starts_with("/proc/") || path.starts_with("/run/devgate");
}

bool will_see(const launch::GivenPath& file, const launch::LaunchOptions& options) {
  launch::LaunchOptions all{.paths = options.paths};
  if (launch::adds_working_dir(options)) all.paths.push_back({options.working_dir});
  return launch::is_shown(file.real, all) && launch::is_shown(file.named, all);
}

// A command that is named by its path is added to the paths that the sandbox is given.
void expose_command(launch::LaunchOptions& options) {
  const std::string& command = options.command.front();
  std::error_code ignored;
  if (command.find('/') != std::string::npos) {
    const auto file = given(command, false);
    if (file && fs::is_regular_file(file->real, ignored) && !is_inside_only(file->named) &&
        !(launch::is_shown(file->real, options) && launch::is_shown(file->named, options))) {
      options.paths.push_back(*file);
    }
    return;
  }
  const auto path = options.environment.find("PATH");
  std::istringstream dirs(path == options.environment.end() ? "" : path->second);
  for (std::string dir; std::getline(dirs, dir, ':');) {
    const auto file = given(fs::path(dir) / command, false);
    if (!file || ::access(file->real.c_str(), X_OK) != 0) continue;
    if (will_see(*file, options)) return;
    os::print_error("devgate: the sandbox does not see " + file->named +
                    ", and will look further along PATH; add its directory with --readable");
    return;
  }
}

}  // namespace

Result<launch::LaunchOptions> launch_options_for(const common::RunOptions& options) {
  std::error_code ignored;
  launch::LaunchOptions launch{.command = options.command,
                               .environment = TRY(environment_for(options)),
                               .working_dir = fs::current_path(ignored),
                               .network = options.network,
                               .preload = !options.no_preload};
  for (const std::string& path : options.readable) launch.paths.push_back(TRY(given(path, false)));
  for (const std::string& path : options.writable) launch.paths.push_back(TRY(given(path, true)));
  if (const auto resolver = given("/etc/resolv.conf", false);
      options.network && resolver && !launch::is_shown(resolver->real, launch)) {
    launch.paths.push_back({resolver->real, resolver->real});
  }
  expose_command(launch);
  return launch;
}

}  // namespace devgate::cli
