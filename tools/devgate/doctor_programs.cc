// Checks the versions of the container runtimes.
#include <fmt/format.h>
#include <spawn.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <sstream>

#include "proxy/os/files.h"
#include "proxy/os/process.h"
#include "proxy/os/waiting.h"
#include "tools/devgate/doctor_checks.h"

namespace devgate::cli::doctor {
namespace {

namespace fs = std::filesystem;

using Version = std::array<unsigned, 3>;

struct Program {
  const char* package;
  const char* command;
  Version oldest;
};

// The versions are the oldest that are tested.
constexpr Program kRunc{"runc", "runc", {1, 1, 5}};
constexpr Program kCrun{"crun", "crun", {1, 8, 1}};
constexpr Program kPodman{"podman", "podman", {4, 3, 1}};
constexpr Program kContainerd{"containerd", "containerd", {1, 6, 20}};

SysResult<pid_t> start_with_version_flag(std::string path, const fs::path& home, int output) {
  std::string flag = "--version";
  const std::array<char*, 3> words{path.data(), flag.data(), nullptr};
  std::array<std::string, 4> settings{"HOME=", "TMPDIR=", "XDG_RUNTIME_DIR=", "XDG_CONFIG_HOME="};
  std::vector<char*> environment;
  environment.reserve(settings.size() + 1);
  for (std::string& setting : settings) environment.push_back(setting.append(home).data());
  environment.push_back(nullptr);

  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  int error = ::posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
  if (error == 0) {
    error = ::posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
  }
  pid_t pid = 0;
  if (error == 0) {
    error = ::posix_spawn(&pid, path.c_str(), &actions, nullptr, words.data(), environment.data());
  }
  ::posix_spawn_file_actions_destroy(&actions);
  if (error != 0) return fail(error);
  return pid;
}

SysResult<std::string> ask_in(const fs::path& home, const fs::path& program,
                              std::chrono::milliseconds timeout) {
  const os::UniqueFd output =
      TRY(os::open_file(home / "output", O_WRONLY | O_CREAT | O_EXCL, 0600));
  const pid_t pid = TRY(start_with_version_flag(program, home, output.get()));
  const auto pidfd = os::open_pidfd(pid);  // on a kernel without it, there is no time limit
  const bool late = pidfd && !os::wait_readable(pidfd->get(), timeout);
  if (late) ::kill(pid, SIGKILL);
  TRY(os::wait_for_exit(pid));
  if (late) return fail(ETIMEDOUT);
  return os::read_file(AT_FDCWD, home / "output");
}

// The program gets a temporary home, since podman makes directories even for --version.
SysResult<std::string> ask_version(const fs::path& program, std::chrono::milliseconds timeout) {
  std::string home = "/tmp/devgate-doctor-XXXXXX";
  if (::mkdtemp(home.data()) == nullptr) return fail(errno);
  auto said = ask_in(home, program, timeout);
  std::error_code ignored;
  fs::remove_all(home, ignored);
  return said;
}

// The first word like 1.8, v1.6.20 or 1.1.5+ds1.
std::optional<Version> find_version(const std::string& text) {
  std::istringstream words(text.substr(0, text.find('\n')));
  for (std::string word; words >> word;) {
    std::string_view rest = word;
    if (rest.starts_with('v')) rest.remove_prefix(1);
    Version version{};
    size_t parts = 0;
    while (parts < version.size()) {
      const auto [end, error] = std::from_chars(rest.begin(), rest.end(), version.at(parts));
      if (error != std::errc()) break;
      ++parts;
      rest = {end, rest.end()};
      if (!rest.starts_with('.')) break;
      rest.remove_prefix(1);
    }
    if (parts >= 2) return version;
  }
  return {};
}

Finding check_program(const Machine& machine, const Program& program, bool needed) {
  const auto unfit = [&](std::string found) {
    return Finding{
        program.package, Level::kWarning, std::move(found),
        fmt::format("install {} {} or later", program.package, fmt::join(program.oldest, "."))};
  };
  const auto path = machine.find_program(program.command);
  if (!path && !needed) return ok(program.package, "not installed, which is optional");
  if (!path) return unfit(fmt::format("{} is not on PATH", program.command));
  const auto said = ask_version(*path, machine.timeout);
  if (!said) return unfit(fmt::format("{} --version: {}", path->native(), describe(said.error())));
  const auto version = find_version(*said);
  if (!version) return unfit(path->native() + " does not report its version");
  const std::string found = fmt::format("{} is {}", path->native(), fmt::join(*version, "."));
  return *version < program.oldest ? unfit(found + ", which is too old")
                                   : ok(program.package, found);
}

}  // namespace

std::optional<fs::path> Machine::find_program(const char* command) const {
  std::istringstream dirs(search_path);
  for (std::string dir; std::getline(dirs, dir, ':');) {
    fs::path path = fs::path(dir) / command;
    if (path.is_absolute() && ::access(path.c_str(), X_OK) == 0) return path;
  }
  return {};
}

Findings check_programs(const Machine& machine) {
  const bool has_engine =
      machine.find_program(kPodman.command) || machine.find_program(kContainerd.command);
  return {check_program(machine, kRunc, has_engine && !machine.find_program(kCrun.command)),
          check_program(machine, kCrun, false), check_program(machine, kPodman, false),
          check_program(machine, kContainerd, false)};
}

}  // namespace devgate::cli::doctor
